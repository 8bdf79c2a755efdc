import pytest

from shmloader._transport.memory import limits


@pytest.mark.parametrize(
    ("value", "size"),
    [
        (5, 5),
        (2e9, 2 * 10**9),
        ("2GiB", 2 << 30),
        (" 1.5 mb", 1_500_000),
        ("2g", 2 << 30),
        ("7", 7),
    ],
)
def test_sizes(value, size):
    assert limits.parse_size(value, "limit") == size


@pytest.mark.parametrize("value", [0, -1, True, "", "1,5GB", "GiB", "2 GiBs", float("nan"), [1]])
def test_wrong_sizes(value):
    with pytest.raises((ValueError, TypeError), match="limit must be"):
        limits.parse_size(value, "limit")


@pytest.mark.parametrize(
    ("files", "limit", "available"),
    [
        (
            {
                "proc/self/cgroup": "0::/job/step\n",
                "sys/fs/cgroup/job/step/memory.max": "max\n",
                "sys/fs/cgroup/job/memory.max": "5000\n",
                "sys/fs/cgroup/job/memory.stat": "anon 1000\nfile 3000\nshmem 500\n",
            },
            5000,
            3500,
        ),
        (
            {
                "proc/self/cgroup": "5:cpu:/x\n4:memory:/docker/abc\n",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "7000\n",
                "sys/fs/cgroup/memory/memory.stat": "total_rss 2000\ntotal_shmem 0\n",
            },
            7000,
            5000,
        ),
    ],
    ids=["v2", "v1 in a container"],
)
def test_control_groups(tmp_path, files, limit, available):
    assert limits.cgroup_memory_limit(tmp_path) is None
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert limits.cgroup_memory_limit(tmp_path) == limit
    assert limits.available_memory(tmp_path) == available
