"""Windows' own ways to open, protect and replace a file."""

import ctypes
import os
import sys
from contextlib import suppress

if sys.platform == "win32":
    import msvcrt
    from ctypes.wintypes import HANDLE

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _security = ctypes.WinDLL("advapi32", use_last_error=True)
    _kernel.CreateFileW.restype = HANDLE

    _GENERIC_READ = ctypes.c_uint32(0x80000000)
    _SHARE_READ_WRITE_DELETE = 7
    _OPEN_EXISTING = 3
    _ACCESS_LIST = 4
    #: An access list has at most 64 KiB, and its descriptor a short header.
    _MAX_DESCRIPTOR_BYTES = 2**16 + 64

    def _last_error(path: str) -> OSError:
        error = ctypes.WinError(ctypes.get_last_error())
        error.filename = path
        return error

    def open_movable(path: str, flags: int) -> int:
        """An `opener` for reading. Unlike Python's, it lets the file be renamed while open."""
        if "\0" in path:
            raise ValueError("embedded null character")
        handle = _kernel.CreateFileW(
            path, _GENERIC_READ, _SHARE_READ_WRITE_DELETE, None, _OPEN_EXISTING, 0, None
        )
        if handle == HANDLE(-1).value:
            raise _last_error(path)
        return msvcrt.open_osfhandle(handle, flags)

    def copy_access_list(source: str, target: str) -> None:
        """Nothing is copied if there is no source, or its file system has no access lists."""
        descriptor, size = ctypes.create_string_buffer(_MAX_DESCRIPTOR_BYTES), ctypes.c_uint32()
        if _security.GetFileSecurityW(
            source, _ACCESS_LIST, descriptor, len(descriptor), ctypes.byref(size)
        ):
            # A network share may let a file be written, yet not its access list.
            _security.SetFileSecurityW(target, _ACCESS_LIST, descriptor)

    def replace(draft: str, target: str) -> None:
        """`os.replace`, even if a model has the target mapped.

        Windows replaces no file that is open. Such a file is renamed first, and is deleted when its
        last user closes it.
        """
        try:
            os.replace(draft, target)
            return
        except PermissionError:
            if not os.path.exists(target):
                raise
        os.rename(target, old := f"{draft}.old")
        try:
            os.replace(draft, target)
        except BaseException:
            os.replace(old, target)
            raise
        with suppress(OSError):
            os.close(os.open(old, os.O_RDONLY | os.O_TEMPORARY))
