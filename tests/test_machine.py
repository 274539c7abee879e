import pytest

from dali_jigsaw.machine import resources


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/task",
            {
                "job/task/memory.max": "max",
                "job/task/memory.current": "1",
                "job/memory.max": "9000",
                "job/memory.current": "5000",
                "job/memory.stat": "anon 4000\ninactive_file 1000",
                "job/cpu.max": "50000 100000",
            },
        ),
        (
            "4:memory:/hidden\n3:cpu,cpuacct:/hidden",
            {
                "memory/memory.limit_in_bytes": "9000",
                "memory/memory.usage_in_bytes": "4000",
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_container_limits_are_obeyed(tmp_path, monkeypatch, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    assert (resources.free_memory(), resources.usable_cores()) == (5000, 1)
