"""Text as UTF-8 in arrays. Python's strings may hold lone surrogates, and those are kept too."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nearwise._base.state import require
from nearwise._typing import Array

UTF8 = "utf-8", "surrogatepass"


def packed(items: Sequence[Any]) -> tuple[Array, Array]:
    """The bytes of the texts, end to end, and each item's number of them: −1 if it is no text."""
    texts = [str.encode(item, *UTF8) if isinstance(item, str) else None for item in items]
    lengths = [-1 if text is None else len(text) for text in texts]
    return np.frombuffer(b"".join(filter(None, texts)), np.uint8), np.array(lengths, np.int64)


def unpacked(text: Array, lengths: Array, others: list[Any]) -> Iterator[Any]:
    """Undoes `packed`, given the items that were no text."""
    are_typed = text.dtype == np.uint8 and lengths.dtype.kind == "i" and lengths.ndim == 1
    require(are_typed, "a list of texts has the wrong type")
    sizes = lengths.tolist()
    is_whole = text.shape == (sum(size for size in sizes if size > 0),)
    require(is_whole and np.count_nonzero(lengths < 0) == len(others), "a list of texts is cut")
    data, rest, end = text.tobytes(), iter(others), 0
    for size in sizes:
        yield next(rest) if size < 0 else data[end : (end := end + size)].decode(*UTF8)
