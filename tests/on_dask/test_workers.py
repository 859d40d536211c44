import dask.array as da
import pytest

from nearwise._engine import Engine
from nearwise.dask import _rows


class ManyWorkers:
    """A client that lists five workers unless asked for all, and whose last has little memory."""

    def scheduler_info(self, n_workers=5):
        limits = [10**12] * 7 + [10**6]
        listed = limits if n_workers == -1 else limits[:n_workers]
        return {"workers": {at: {"memory_limit": limit} for at, limit in enumerate(listed)}}


def test_the_memory_of_every_worker_is_checked(monkeypatch):
    rows = _rows.DaskRows.of(da.zeros((10_000, 50)), Engine("native", 1))
    monkeypatch.setattr(_rows, "current_client", ManyWorkers)
    with pytest.raises(ValueError, match=r"a worker has 0\.001 GB"):
        rows.check_memory(50, 28)
