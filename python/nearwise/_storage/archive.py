"""The container: a .npz file of arrays and a JSON header, checked as it is read."""

import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from importlib.metadata import version
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from nearwise._storage.atomic import open_replaceable, replacing
from nearwise._storage.entries import entry_start, write_entry
from nearwise._storage.migrations import current_format
from nearwise._storage.text import UTF8
from nearwise._typing import Array

#: `save` does not compress. A file that was compressed later may grow by this factor, or to this.
_MAX_INFLATION = 20
_ALWAYS_ALLOWED_BYTES = 2**25
#: A smaller array is read even where it could be mapped, since that checks it at little cost.
_MIN_MAPPED_BYTES = 2**16
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OverflowError)


class Refusal(Exception):
    """Why a file cannot be loaded, as the end of a sentence that begins with its name."""


def _is_path(file: Any, method: str) -> bool:
    if not isinstance(file, str | os.PathLike) and not hasattr(file, method):
        raise TypeError(f"file must be a path or an open binary file, not {type(file).__name__}.")
    if isinstance(file, io.TextIOBase):
        raise TypeError(f"file is open as text. Open it with mode '{method[0]}b'.")
    return isinstance(file, str | os.PathLike)


class _InOrder:
    """A stream without `seek`, so that zipfile never goes back to fill in an entry's size.

    A file that is open for appending would accept the seek, and still write at its end.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        if name == "seek":
            raise AttributeError(name)
        return getattr(self._stream, name)


def write_archive(file: Any, model: Any, arrays: dict[str, Array]) -> None:
    header = {"library": "nearwise", "format": current_format(), "version": version("nearwise")}
    # Not as escapes, in which JSON would join two lone surrogates into one character.
    text = np.array(json.dumps({**header, "model": model}, ensure_ascii=False).encode(*UTF8))
    opened: Any = replacing(file) if _is_path(file, "write") else nullcontext(_InOrder(file))
    with opened as stream, zipfile.ZipFile(stream, "w") as container:
        for name, array in {"header": text, **arrays}.items():
            write_entry(container, name, array)


def _open_container(stream: IO[bytes]) -> zipfile.ZipFile:
    start = stream.tell()
    magic = stream.read(2)
    size = stream.seek(0, os.SEEK_END) - start
    if magic.startswith(b"\x80"):
        raise Refusal("is a pickle, which is never read here. If you trust it, use joblib.load")
    if not b"PK".startswith(magic):
        raise Refusal("is not a nearwise model: it is another kind of file than .npz")
    try:
        container = zipfile.ZipFile(stream)
    except (*_DAMAGE, OSError, ValueError):
        raise Refusal("is cut short or damaged: its list of contents is missing") from None
    # With this checked, an OSError while reading an entry is the stream's own, and not damage.
    if not all(0 <= entry.header_offset < start + size for entry in container.infolist()):
        raise Refusal("is damaged: its list of contents points outside it")
    inflated = sum(entry.file_size for entry in container.infolist())
    if inflated > max(_MAX_INFLATION * size, _ALWAYS_ALLOWED_BYTES):
        raise Refusal(
            f"would inflate from {size:,} to {inflated:,} bytes, more than the {_MAX_INFLATION} "
            "times allowed. If you trust it, store it uncompressed"
        )
    return container


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    #: The bytes in the entry before its values.
    offset: int


class Archive:
    def __init__(self, container: zipfile.ZipFile, to_map: IO[bytes] | None = None) -> None:
        """`to_map` is the container's file, if arrays are to be mapped from it."""
        self._arrays = {
            entry.filename.removesuffix(".npy"): entry for entry in container.infolist()
        }
        self._container, self._to_map = container, to_map
        header = None
        if "header" in self._arrays and (text := self.take("header")).shape == ():
            with suppress(ValueError, TypeError, RecursionError):
                header = json.loads(text.item())
        if not isinstance(header, dict) or header.get("library") != "nearwise":
            for name in list(self._arrays):
                self._layout(name)
            raise Refusal("is not a nearwise model: it is an archive with no nearwise header")
        self.model, self.format = header.get("model"), header.get("format", 0)
        if not isinstance(self.format, int) or self.format < 1:
            raise Refusal("is damaged: its header has no valid format")
        if self.format > current_format():
            raise Refusal(
                f"has the newer format {self.format}, from nearwise {header.get('version')}, "
                f"and this release reads up to format {current_format()}. Upgrade nearwise"
            )

    @classmethod
    @contextmanager
    def opened(cls, file: Any, mmap: bool = False) -> Iterator["Archive"]:
        is_path = _is_path(file, "read")
        if mmap and not is_path:
            raise TypeError("mmap=True needs file to be a path, not an open file.")
        with open_replaceable(file) if is_path else nullcontext(file) as stream:
            try:
                with _open_container(stream) as container:
                    yield cls(container, stream if mmap else None)
            except Refusal as refusal:
                raise ValueError(f"{file if is_path else 'The file'} {refusal}.") from None

    def _layout(self, name: str) -> _Layout | None:
        """An array's description, or None if false: nothing is allocated on its word alone."""
        entry = self._arrays[name]
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            return None
        with (
            suppress(*_DAMAGE, ValueError, SyntaxError, TypeError, TokenError),
            self._container.open(entry) as stream,
        ):
            if npy.read_magic(stream) == (1, 0):
                shape, is_fortran, dtype = npy.read_array_header_1_0(stream)
                if dtype.hasobject:
                    raise Refusal(f"holds a pickle in {name!r}, which is never read")
                fits = math.prod(shape) * dtype.itemsize == entry.file_size - stream.tell()
                if fits and dtype.itemsize > 0 and min(shape, default=0) >= 0:
                    return _Layout(shape, is_fortran, dtype, stream.tell())
        return None

    @cached_property
    def _mapping(self) -> Array:
        """One for all the arrays, since each mapping keeps a descriptor open."""
        assert self._to_map is not None
        return np.memmap(self._to_map, np.uint8, "r")

    def _mapped(self, name: str, layout: _Layout) -> Array | None:
        """None unless the array is large, and lies in the file as it would in memory."""
        entry, dtype = self._arrays[name], layout.dtype
        size = entry.file_size - layout.offset
        is_plain = dtype.kind in "fiu" and dtype.isnative and not layout.is_fortran
        is_stored = entry.compress_type == zipfile.ZIP_STORED
        if self._to_map is None or size < _MIN_MAPPED_BYTES or not (is_plain and is_stored):
            return None
        start = entry_start(self._to_map, entry) + layout.offset
        if entry.compress_size != entry.file_size or start + size > len(self._mapping):
            raise Refusal(f"is damaged: the array {name!r} is cut short")
        if start % dtype.alignment:
            return None
        return self._mapping[start : start + size].view(dtype).reshape(layout.shape)

    def take(self, name: str, *, may_map: bool = False) -> Array:
        """Read an array. Each can be had once, so a header cannot multiply the memory needed.

        With `may_map` it may be an `np.memmap`, whose checksum is not tested.
        """
        if name not in self._arrays:
            raise Refusal(f"is damaged: it lacks the array {name!r}")
        if (layout := self._layout(name)) is None:
            raise Refusal(f"is damaged: {name!r} is not the array that it claims to be")
        if may_map and (mapped := self._mapped(name, layout)) is not None:
            del self._arrays[name]
            return mapped
        try:
            with self._container.open(self._arrays.pop(name)) as stream:
                array: Array = npy.read_array(stream, allow_pickle=False)  # type: ignore[no-untyped-call,unused-ignore]
        except (*_DAMAGE, ValueError):
            raise Refusal(f"is damaged: the array {name!r} fails its checksum") from None
        return array.astype(array.dtype.newbyteorder("="), copy=False)
