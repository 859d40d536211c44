"""Replacing a file in one step, which survives a crash and leaves nothing else behind."""

import errno
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO


def _open_unnamed(folder: str) -> IO[bytes] | None:
    """A file that goes with the process, however that ends. Not every file system has them."""
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def _give_name(descriptor: int, path: str) -> None:
    # Python follows the link in /proc only when given a src_dir_fd, which the system ignores here.
    os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":
        import fcntl

        # There fsync stops at the drive's cache. Not every file system can go further.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


if sys.platform == "win32":
    from nearwise._storage import windows

    def open_replaceable(path: str | os.PathLike[str]) -> IO[bytes]:
        """Open a file for reading, such that `replacing` may still replace it."""
        return open(path, "rb", opener=windows.open_movable)

    def _copy_access(path: str, draft: IO[bytes]) -> None:
        if os.path.exists(path) and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, "The file is read-only")
        windows.copy_access_list(path, draft.name)

    _replace = windows.replace

else:

    def open_replaceable(path: str | os.PathLike[str]) -> IO[bytes]:
        return open(path, "rb")

    def _copy_access(path: str, draft: IO[bytes]) -> None:
        with suppress(FileNotFoundError):
            old = os.stat(path)
            # Only root may give a file away, but any member of a group may give it that group.
            for user, group in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(OSError):
                    os.fchown(draft.fileno(), user, group)
            os.fchmod(draft.fileno(), stat.S_IMODE(old.st_mode))

    def _replace(draft: str, target: str) -> None:
        """Rename, and make that durable if the folder can be read and its file system can."""
        os.replace(draft, target)
        with suppress(PermissionError):
            descriptor = os.open(os.path.dirname(target), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                    raise
            finally:
                os.close(descriptor)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A new file that takes the path's place, and its owner and permissions, once it is whole."""
    target = os.path.realpath(path)
    if not os.path.isdir(folder := os.path.dirname(target)):
        raise FileNotFoundError(f"Cannot save to {path}: there is no folder {folder}.")
    if os.path.exists(target) and not os.path.isfile(target):
        raise ValueError(f"Cannot save to {path}: it exists, and is not a regular file.")
    draft = os.path.join(folder, f".nearwise-{secrets.token_hex(8)}.tmp")
    try:
        with (unnamed := _open_unnamed(folder)) or open(draft, "xb") as stream:
            _copy_access(target, stream)
            yield stream
            stream.flush()
            _sync(stream.fileno())
            if unnamed:
                _give_name(stream.fileno(), draft)
        _replace(draft, target)
    except OSError as error:
        if error.errno is None:
            raise
        # The system's error names the draft, or no file at all.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            os.remove(draft)
