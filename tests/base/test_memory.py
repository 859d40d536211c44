"""A refusal knows the limits that the process runs under."""

import mmap

import psutil
import pytest

from helpers import linux
from nearwise._base import memory
from nearwise._base.memory import check_memory


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Writes files that stand for those of /proc/self and /sys/fs/cgroup."""
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


def ask_for(megabytes):
    check_memory("It", (megabytes, 10**6), 1, "Ask for less.")


def test_the_machines_memory_is_a_limit():
    megabytes = psutil.virtual_memory().total // 10**6
    ask_for(100)
    with pytest.raises(ValueError, match=r"more than .*\. Ask for less"):
        ask_for(megabytes + 1)
    assert (psutil.virtual_memory().total, "this machine has") in memory._limits()


@linux
@pytest.mark.parametrize(
    "files",
    [
        {"cgroup": "0::/", "memory.max": 10**8},
        {"cgroup": "0::/a/b", "a/b/memory.max": "max", "a/memory.max": 10**8},
        {"cgroup": "5:cpu:/c\n4:memory:/a\n0::/", "memory/a/memory.limit_in_bytes": 10**8},
        {"cgroup": "4:memory:/on/the/host", "memory/memory.limit_in_bytes": 10**8},
    ],
)
def test_a_containers_limit(system, files):
    ask_for(101)
    system(files)
    ask_for(100)
    with pytest.raises(ValueError, match=r"container allows \(0.1 GB\). Ask for less"):
        ask_for(101)


@linux
def test_the_address_space_that_is_left(system, monkeypatch):
    system({"statm": f"{2**30 // mmap.PAGESIZE} 5 5"})
    resource = memory.resource
    monkeypatch.setattr(resource, "getrlimit", lambda _: (2**30 + 10**8, resource.RLIM_INFINITY))
    ask_for(100)
    with pytest.raises(ValueError, match="RLIMIT_AS"):
        ask_for(101)


def test_a_small_result_reads_no_file(monkeypatch):
    monkeypatch.setattr(memory, "_limits", pytest.fail)
    ask_for(1)
