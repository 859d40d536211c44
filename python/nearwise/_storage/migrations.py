"""The steps that bring a file of an earlier format up to date."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Record(NamedTuple):
    """A saved object before it is rebuilt, under the names that the file gives.

    Its arrays have been read, and the objects inside it are already rebuilt.
    """

    type: str
    #: An estimator's arguments. None for other objects.
    parameters: Any
    #: Empty for an estimator that was not fitted.
    state: dict[str, Any]


#: The first takes a record from format 1 to 2, and so on. Adding one is what starts a new format.
MIGRATIONS: list[Callable[[Record], Record]] = []


def current_format() -> int:
    return 1 + len(MIGRATIONS)


def migrated(record: Record, file_format: int) -> Record:
    for migration in MIGRATIONS[file_format - 1 :]:
        record = migration(record)
    return record
