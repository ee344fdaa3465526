"""Free memory is bounded by the machine's, and by each control group's around the process."""

import pytest

from opreg_sim import host_memory

V1, V2 = "sys/fs/cgroup/memory/", "sys/fs/cgroup/"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("", {}, 8192),
        ("0::/", {V2 + "memory.max": "max", V2 + "memory.current": 5}, 8192),
        (
            "0::/",
            {
                V2 + "memory.max": 900,
                V2 + "memory.current": 300,
                V2 + "memory.stat": "active_file 7\ninactive_file 50",
            },
            650,
        ),
        (
            "0::/a/b",
            {V2 + "a/b/memory.max": 900, V2 + "a/memory.max": 1000, V2 + "a/memory.current": 600},
            400,
        ),
        ("0::/", {V2 + "memory.max": 900, V2 + "memory.current": 901}, 0),
        (
            "5:cpu:/\n4:memory:/docker/unseen\n0::/",
            {V1 + "memory.limit_in_bytes": 900, V1 + "memory.usage_in_bytes": 100},
            800,
        ),
        ("4:memory:/", {V1 + "memory.limit_in_bytes": 2**63 - 4096}, 8192),
    ],
)
def test_the_tightest_limit_counts(tmp_path, groups, files, expected):
    machine = {"proc/meminfo": "MemFree: 1 kB\nMemAvailable:    8 kB", "proc/self/cgroup": groups}
    for name, content in (machine | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert host_memory.available(tmp_path) == expected
