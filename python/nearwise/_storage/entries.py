"""Where an array's bytes lie in a zip file, so that they can be used in place."""

import struct
import zipfile
from typing import IO

import numpy as np
from numpy.lib import format as npy

from nearwise._typing import Array

#: A cache line. A .npy header is a multiple of it, so the values are aligned if the entry is.
_ALIGNMENT = 64
#: The fixed part of an entry's header, which ends with the lengths of its name and its extras.
_HEADER = struct.Struct("<26xHH")
_ZIP64_EXTRA_BYTES = 20
#: The extra that zip tools know as padding: its id, its length and the alignment, before zeros.
_PADDING, _PADDING_ID = struct.Struct("<HHH"), 0xD935
#: Between writes of so many bytes, Ctrl-C is seen.
_CHUNK = 2**24


def write_entry(container: zipfile.ZipFile, name: str, array: Array) -> None:
    """Add an aligned .npy entry. A contiguous array is not copied."""
    assert container.fp is not None
    entry = zipfile.ZipInfo(f"{name}.npy")
    header_bytes = _HEADER.size + len(entry.filename.encode()) + _PADDING.size + _ZIP64_EXTRA_BYTES
    zeros = bytes(-(container.fp.tell() + header_bytes) % _ALIGNMENT)
    entry.extra = _PADDING.pack(_PADDING_ID, 2 + len(zeros), _ALIGNMENT) + zeros
    description = npy.header_data_from_array_1_0(array)
    values = array.ravel("F" if description["fortran_order"] else "C").view(np.uint8).data
    with container.open(entry, "w", force_zip64=True) as stream:
        npy.write_array_header_1_0(stream, description)
        for start in range(0, len(values), _CHUNK):
            stream.write(values[start : start + _CHUNK])
    entry.extra = b""  # the list of contents needs no padding


def entry_start(stream: IO[bytes], entry: zipfile.ZipInfo) -> int:
    """The position of its first byte. Only its own header says how long its extras are."""
    stream.seek(entry.header_offset)
    return entry.header_offset + _HEADER.size + int(sum(_HEADER.unpack(stream.read(_HEADER.size))))
