import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
import xarray as xr
from support.output_rasters import random_labels, random_probabilities

import rasterseg
from rasterseg.api.write import write
from rasterseg.errors import InputError
from rasterseg.io import transaction as atomic

CHUNKS = 6
LOOPBACK = "127.0.0.1:0"


def _step(block, folder, block_id=None):
    """Note the chunk, or end as the environment says once half of them are done."""
    log = Path(folder) / "computed"
    ending = os.environ.get("END_WITH")
    if ending and log.exists() and len(log.read_text()) == CHUNKS // 2:
        if ending == "SIGKILL":
            os.kill(os.getpid(), signal.SIGKILL)
        raise KeyboardInterrupt if ending == "interrupt" else InputError(None, ending)
    with log.open("a") as file:
        file.write(".")
    return block


def watched(folder, seed=0):
    labels = random_labels((20, 512 * CHUNKS), seed).chunk(512)
    return labels.copy(data=labels.data.map_blocks(_step, str(folder), meta=labels.data._meta))


def computed(folder):
    """How many chunks were computed since the last call."""
    count = len((folder / "computed").read_text())
    (folder / "computed").unlink()
    return count


def pixels(path):
    if path.suffix == ".zarr":
        return xr.open_zarr(path, mask_and_scale=False).labels.values
    with rasterio.open(path) as raster:
        return raster.read(1)


@pytest.fixture
def stop(tmp_path, monkeypatch):
    def write_half(paths, ending="interrupt", error=KeyboardInterrupt):
        with monkeypatch.context() as patch, rasterseg.running(workers=1), pytest.raises(error):
            patch.setenv("END_WITH", ending)
            write(dict.fromkeys(paths, watched(tmp_path)), overwrite=True)
        computed(tmp_path)

    return write_half


def test_an_interrupted_write_harms_nothing_and_continues(tmp_path, stop):
    paths = [tmp_path / "map.tif", tmp_path / "map.zarr"]
    earlier = random_labels((5, 5))
    write(dict.fromkeys(paths, earlier))
    stop(paths)
    for path in paths:
        np.testing.assert_array_equal(pixels(path), earlier)
    write(dict.fromkeys(paths, watched(tmp_path)), overwrite=True)
    assert computed(tmp_path) == CHUNKS // 2
    for path in paths:
        np.testing.assert_array_equal(pixels(path), watched(tmp_path))
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize("name", ["map.tif", "map.zarr"])
def test_work_on_other_data_is_not_reused(tmp_path, stop, name):
    stop([tmp_path / name])
    write(watched(tmp_path, seed=1), tmp_path / name)
    assert computed(tmp_path) == CHUNKS
    np.testing.assert_array_equal(pixels(tmp_path / name), watched(tmp_path, seed=1))


def test_a_deleted_partial_store_is_written_again(tmp_path, stop):
    stop([tmp_path / "map.zarr"])
    shutil.rmtree(next(tmp_path.glob("*.partial/*.store/labels")))
    write(watched(tmp_path), tmp_path / "map.zarr")
    np.testing.assert_array_equal(pixels(tmp_path / "map.zarr"), watched(tmp_path))


def test_bad_input_leaves_nothing(tmp_path, stop):
    stop([tmp_path / "a.tif", tmp_path / "b.zarr"], "bad input", InputError)
    assert not list(tmp_path.iterdir())


def test_a_killed_process_is_continued(tmp_path):
    script = (
        "import sys, rasterseg; from test_write_safety import watched\n"
        "with rasterseg.running(workers=1):\n"
        "    rasterseg.write(watched(sys.argv[1]), sys.argv[1] + '/map.tif')"
    )
    here = Path(__file__).parent
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (here, here.parent)))}
    command = [sys.executable, "-c", script, tmp_path]
    killed = subprocess.run(command, env=environment | {"END_WITH": "SIGKILL"})
    assert killed.returncode == -signal.SIGKILL
    assert not (tmp_path / "map.tif").exists()
    subprocess.run(command, env=environment, check=True)
    assert computed(tmp_path) == CHUNKS
    np.testing.assert_array_equal(pixels(tmp_path / "map.tif"), watched(tmp_path))


@pytest.mark.parametrize("name", ["p.tif", "p.zarr"])
def test_a_full_disk_is_one_line_and_places_no_output(tmp_path, name):
    resource = pytest.importorskip("resource")
    shape = (512, 1024)
    arrays = {
        tmp_path / "a.tif": random_labels(shape),
        tmp_path / name: random_probabilities(shape),
    }
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(InputError, match=f"^.*{name}.*make room.*$"):
            write(arrays)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path.suffix for path in tmp_path.iterdir()} == {".partial"}
    write(arrays)
    assert all(path.exists() for path in arrays)


def test_replacing_needs_leave_and_removes_stale_sidecars(tmp_path):
    path = tmp_path / "out.tif"
    write(random_labels((4, 4)), path)
    for suffix in (".ovr", ".msk"):
        Path(f"{path}{suffix}").touch()
    with pytest.raises(InputError, match="`overwrite=True`"):
        write(random_probabilities((4, 4)), path)
    write(random_probabilities((4, 4)), path, overwrite=True)
    assert list(tmp_path.iterdir()) == [path]


def test_the_source_of_any_array_is_never_replaced(tmp_path):
    labels, path = random_labels((4, 4)), tmp_path / "in.tif"
    write(labels, path)
    made_from_it = labels.assign_attrs(sources=[str(path)])
    with pytest.raises(InputError, match="is an input"):
        write({path: labels, tmp_path / "b.tif": made_from_it}, overwrite=True)


def test_a_store_survives_a_stop_between_its_two_renames(tmp_path, monkeypatch):
    path, earlier = tmp_path / "map.zarr", random_labels((4, 4))
    write(earlier, path)
    rename = Path.replace

    def interrupted(source, target):
        if target == path:
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(random_labels((8, 8)), path, overwrite=True)
    np.testing.assert_array_equal(pixels(path), earlier)
    assert atomic.work_folder(path).exists()


def test_a_cluster_writes_the_same_and_reports_a_folder_it_cannot_see(tmp_path, monkeypatch):
    from distributed import Client

    from rasterseg.api import write as module

    labels = random_labels((600, 1100)).chunk(512)
    write(labels, tmp_path / "threads.tif")
    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=LOOPBACK):
        write({tmp_path / "cluster.tif": labels, tmp_path / "cluster.zarr": labels})

        class Unshared(module.ZarrWriter):
            def __init__(self, *arguments):
                super().__init__(*arguments)
                shutil.rmtree(self.store)

        monkeypatch.setattr(module, "ZarrWriter", Unshared)
        with pytest.raises(InputError, match="a worker cannot reach"):
            write(labels, tmp_path / "unshared.zarr")
    assert (tmp_path / "cluster.tif").read_bytes() == (tmp_path / "threads.tif").read_bytes()
    np.testing.assert_array_equal(pixels(tmp_path / "cluster.zarr"), labels)
    assert not list(tmp_path.glob("unshared*"))
