"""One real scheduler and two worker processes, on loopback."""

import json
import logging
import os
import signal
from pathlib import Path

import dask
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from support.labelled_files import patchwork, pixels

import rasterseg
from rasterseg.chunked import allocator, plan
from rasterseg.cli.main import run
from rasterseg.io.write.journal import Journal


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """A scene too large to be its own sample, with the model and map that threads give."""
    folder = tmp_path_factory.mktemp("case")
    image, labels, _ = patchwork(folder, shape=(900, 1030))
    command = ["segment", image, "--labels", labels, "--shading", "shared", "-q"]
    assert run([*command, "-o", f"{folder}/map.tif", "--save-model", f"{folder}/model.json"]) == 0
    return folder, command


def lazy_map(folder, image="scene.tif"):
    model = rasterseg.load_model(folder / "model.json")
    with dask.config.set(scheduler="threads"):  # So that the cluster sees only the mapping.
        return rasterseg.segment(rasterseg.open_scene(folder / image), model).labels


def test_learning_and_mapping_give_what_threads_give(case, cluster, tmp_path):
    folder, command = case
    (file := tmp_path / "scheduler.json").write_text(json.dumps(dict(cluster.scheduler_info)))
    outputs = ["-o", f"{tmp_path}/map.tif", "--save-model", f"{tmp_path}/model.json"]
    before = cluster.scheduler.n_tasks
    assert run([*command, *outputs, "--scheduler", str(file), "--chunk", "256"]) == 0
    assert cluster.scheduler.n_tasks > before
    for name in ("map.tif", "model.json"):
        assert (tmp_path / name).read_bytes() == (folder / name).read_bytes()
    for worker in cluster.scheduler.workers.values():
        assert not list(Path(worker.local_directory).glob("rasterseg-*"))


def test_the_scheduler_sees_batches_and_not_chunks(case, cluster, client, tmp_path):
    before = cluster.scheduler.n_tasks
    with rasterseg.running(chunk=128):
        rasterseg.write(lazy_map(case[0]), tmp_path / "map.zarr")
    assert 2 <= cluster.scheduler.n_tasks - before <= 5  # for 72 chunks
    stored = xr.open_zarr(tmp_path / "map.zarr", mask_and_scale=False).labels
    assert_array_equal(stored, pixels(case[0] / "map.tif"))


def test_an_array_that_lives_on_the_cluster_is_mapped(case, client, tmp_path):
    folder = case[0]
    with rasterseg.running(chunk=512):
        scene = rasterseg.open_scene(folder / "scene.tif").persist()
        result = rasterseg.segment(scene, rasterseg.load_model(folder / "model.json"))
        rasterseg.write(result.labels, tmp_path / "map.tif")
        coarse = result.labels.persist().isel(x=slice(None, None, 2))  # to be resampled
        assert rasterseg.open_labels(coarse, scene).counts[..., 1:].sum() > 0.99 * scene[0].size
    assert_array_equal(pixels(tmp_path / "map.tif"), pixels(folder / "map.tif"))


def test_a_worker_that_cannot_read_an_input_is_reported(case, client, tmp_path):
    labels, image = lazy_map(case[0]), case[0] / "scene.tif"
    image.rename(tmp_path / "away")
    try:
        with pytest.raises(rasterseg.InputError, match="worker tcp.* cannot read.*scene.tif"):
            rasterseg.write(labels, tmp_path / "map.tif")
    finally:
        (tmp_path / "away").rename(image)
    assert not list(tmp_path.iterdir())


def test_a_worker_of_another_version_is_reported(case, cluster, client, tmp_path, capsys):
    def pretend(version):
        import rasterseg

        rasterseg.__version__ = version

    odd = next(iter(client.nthreads()))
    client.run(pretend, "0.0.1", workers=[odd])
    try:
        options = ["-o", f"{tmp_path}/map.tif", "--scheduler", cluster.scheduler_address]
        assert run([*case[1], *options]) == 1
    finally:
        client.run(pretend, rasterseg.__version__)
    assert capsys.readouterr().err.startswith(f"Error: the worker {odd} has rasterseg 0.0.1")
    assert not list(tmp_path.iterdir())


def test_a_batch_runs_whole_scenes_on_the_workers(cluster, tmp_path, caplog):
    caplog.set_level("INFO", "rasterseg")
    for seed, name in enumerate("abc"):
        patchwork(tmp_path, name, seed=seed)
    (tmp_path / "b.tif").write_text("not a raster")
    (file := tmp_path / "batch.toml").write_text(
        'version = 1\nscenes = ["*.tif"]\n[model]\nlabels = "labels/{name}.tif"\nper_scene = true'
    )
    outcomes = rasterseg.run_workflow(file, scheduler=cluster.scheduler_address)
    assert [outcome.status for outcome in outcomes] == ["mapped", "failed", "mapped"]
    assert "each on one worker" in caplog.text
    (tmp_path / "maps").rename(tmp_path / "cluster")
    rasterseg.run_workflow(file)
    assert (tmp_path / "maps/c.tif").read_bytes() == (tmp_path / "cluster/c.tif").read_bytes()


def test_the_configured_scheduler_wins_over_the_default_client(case, cluster, client, tmp_path):
    before = cluster.scheduler.n_tasks
    with dask.config.set(scheduler="threads"):
        rasterseg.write(lazy_map(case[0]), tmp_path / "here.tif")
        assert cluster.scheduler.n_tasks == before
        with rasterseg.running(scheduler=cluster.scheduler_address):
            pass
        assert dask.config.get("scheduler") == "threads"
    assert not logging.getLogger("distributed.client").filters


def test_a_configured_client_with_a_worker_of_several_threads(case, tmp_path):
    folder, command = case
    outputs = ["-o", f"{tmp_path}/map.tif", "--save-model", f"{tmp_path}/model.json"]
    where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=3, **where) as cluster,
        Client(cluster, set_as_default=False) as client,
        dask.config.set(scheduler=client),
    ):
        assert run([*command, *outputs, "--chunk", "128"]) == 0
        assert cluster.scheduler.n_tasks > 3
    for name in ("map.tif", "model.json"):
        assert (tmp_path / name).read_bytes() == (folder / name).read_bytes()


def test_a_worker_gets_its_allocator_back(monkeypatch):
    calls = []
    monkeypatch.setattr(allocator, "keep_freed_memory", lambda *sizes: calls.append(sizes))
    monkeypatch.delenv("MALLOC_MMAP_THRESHOLD_", raising=False)
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    with pytest.raises(KeyError), allocator.keeping_freed_memory():
        raise KeyError
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_")
    with allocator.keeping_freed_memory():
        assert calls == [(), (65536, 131072)]


def test_a_worker_killed_in_mid_run_changes_nothing(case, client, tmp_path, monkeypatch):
    victims, append = [min(client.run(os.getpid).values())], Journal.append

    def kill_once(*arguments):
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)
        append(*arguments)

    monkeypatch.setattr(Journal, "append", kill_once)
    monkeypatch.setattr(plan, "_USUAL_BATCH", 1)
    with rasterseg.running(chunk=128):
        rasterseg.write(lazy_map(case[0]), tmp_path / "map.tif")
    assert not victims
    assert_array_equal(pixels(tmp_path / "map.tif"), pixels(case[0] / "map.tif"))
    client.wait_for_workers(2)
