import json
import socket

import pytest

from rasterseg import InputError, running
from rasterseg.chunked import cluster, resources
from rasterseg.chunked.plan import ChunkCost, batches, chunk_side, plan_batches
from rasterseg.chunked.resources import memory_budget, memory_limit, thread_count


@pytest.mark.parametrize(
    "option",
    [
        *({"memory": text} for text in ("lots", "2", "-1GB", "", "GB", "1e999GB", "2,5GB", 0)),
        {"cache": "big"},
        {"chunk": 0},
        {"workers": 1.5},
        *({"scheduler": text} for text in ("", " ", "absent.json", "nonsense://127.0.0.1:1")),
    ],
    ids=str,
)
def test_a_bad_option_is_one_line_that_names_it(option):
    with pytest.raises(InputError, match=f"^`{next(iter(option))}.*; |give a"), running(**option):
        pass


def test_a_scheduler_that_has_gone_is_one_line(tmp_path, monkeypatch, closed_port):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    (file := tmp_path / "scheduler.json").write_text(json.dumps({"address": closed_port}))
    with pytest.raises(InputError, match="nothing answers"), running(scheduler=file):
        pass


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{held.getsockname()[1]}"


def test_slurm_limits_threads_and_memory(monkeypatch):
    monkeypatch.setattr(resources, "CPU_COUNT", 64)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "300")
    monkeypatch.delenv("SLURM_MEM_PER_NODE", raising=False)
    assert thread_count() == 3
    assert memory_budget() < memory_limit() == 900 << 20
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "700")
    assert memory_limit() == 700 << 20


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/job/step", "job/memory.max"),
        ("4:memory:/job/step", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_a_limit_on_an_enclosing_cgroup_counts(tmp_path, monkeypatch, line, file):
    ((tmp_path / file).parent / "step").mkdir(parents=True)
    ((tmp_path / file).parent / "step/memory.max").write_text("max\n")
    (tmp_path / file).write_text("600000000\n")
    (tmp_path / "own").write_text(f"{line}\n")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_OWN_CGROUPS", tmp_path / "own")
    assert memory_limit() == 600_000_000


@pytest.mark.parametrize("megabytes", [500, 1000, 8000])
@pytest.mark.parametrize(("workers", "bytes_per_pixel"), [(2, 12), (64, 12), (8, 800)])
def test_the_work_in_flight_fits_the_budget(megabytes, workers, bytes_per_pixel):
    with running(memory=f"{megabytes}MB", workers=workers):
        load = ChunkCost(chunk_side(bytes_per_pixel) ** 2, bytes_per_pixel, 25)
        pace = plan_batches(load, (500, 500))
    assert resources.PROGRAM_BYTES + load.bytes(pace) <= megabytes * 1e6
    assert 1 <= pace.threads <= min(workers, pace.side**2)


def test_batches_cover_each_chunk_once_without_slivers():
    found = list(batches((9, 17), 8))
    cells = [cell for batch in found for cell in batch.cells(1)]
    assert len(cells) == len(set(cells)) == 9 * 17
    assert {side for batch in found for side in batch.shape} == {4, 5, 6}
