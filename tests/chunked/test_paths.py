"""The path of each public call: through map_overlap, in batches if it can, on Dask's scheduler."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.input_files import TRANSFORM, save
from support.labelled_files import patchwork, pixels
from support.valley_glaciers import cover, save_ground, save_scene

import rasterseg
from rasterseg.chunked import execute
from rasterseg.chunked.halo import Tiled
from rasterseg.chunked.windows import reader_source
from rasterseg.glaciers import make_inventory, map_glaciers
from rasterseg.io.read.reader import BandReader
from rasterseg.raster.grid import Grid

SHAPE = (260, 300)
FORMS = {
    "plain": lambda scene: scene,
    "window": lambda scene: scene.isel(y=slice(7, 250), x=slice(20, None)),
    "coordinates": lambda scene: scene.sel(x=slice(float(scene.x[9]), None)),
    "bands": lambda scene: scene.sel(band=["band2", "band1"]),
    "cast": lambda scene: scene.astype("f8"),
    "reversed": lambda scene: scene.isel(y=slice(None, None, -1)),
    "copied": lambda scene: scene.copy().chunk(x=100),
    "foreign": lambda scene: scene.copy(data=da.from_array(scene.values, (1, 90, 110))),
    "computed on": lambda scene: scene.copy(data=scene.data + 0),
    "every other": lambda scene: scene.isel(x=slice(None, None, 2)),
}
UNKNOWN = ("foreign", "computed on", "every other")


@dataclass
class Seen:
    """The names of passes."""

    in_batches: set = field(default_factory=set)
    by_whole_graph: set = field(default_factory=set)
    with_halo: set = field(default_factory=set)  # from map_overlap


@pytest.fixture
def seen(monkeypatch):
    seen = Seen()
    of_batch, whole, overlap = Tiled.of_batch, execute._parts_of_whole_graph, da.map_overlap

    def noting_batch(tiles, *arguments):
        seen.in_batches.add(tiles.name)
        return of_batch(tiles, *arguments)

    def noting_whole(tiled, wanted):
        seen.by_whole_graph.add(tiled.name)
        return whole(tiled, wanted)

    def noting_halo(*arguments, name, depth, **options):
        if any(np.max(each) > 0 for each in depth):
            seen.with_halo.add(name.partition("-")[0])
        return overlap(*arguments, name=name, depth=depth, **options)

    monkeypatch.setattr(Tiled, "of_batch", noting_batch)
    monkeypatch.setattr(execute, "_parts_of_whole_graph", noting_whole)
    monkeypatch.setattr(da, "map_overlap", noting_halo)
    # Or a scene this small would be learned as one tile in memory.
    monkeypatch.setattr("rasterseg.sampling.sample._WHOLE_SCENE", 0)
    with rasterseg.running(chunk=128):
        yield seen


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    image, labels, _ = patchwork(tmp_path_factory.mktemp("case"), shape=SHAPE)
    return image, labels, rasterseg.fit(rasterseg.open_scene(image), labels)


def assert_inference_in_batches(seen):
    assert "segment" in seen.with_halo & seen.in_batches
    assert not seen.by_whole_graph


@pytest.mark.parametrize("form", FORMS)
def test_segment_and_write(form, case, seen, tmp_path):
    scene = FORMS[form](rasterseg.open_scene(case[0]))
    rasterseg.write(rasterseg.segment(scene, case[2]).labels, tmp_path / "map.tif")
    if form in UNKNOWN:
        assert seen == Seen(set(), {"encode"}, {"segment"})
    else:
        assert_inference_in_batches(seen)
    in_memory = rasterseg.segment(scene.compute(), case[2]).labels
    assert_array_equal(pixels(tmp_path / "map.tif"), in_memory)


@pytest.mark.parametrize("form", ["plain", "window", "cast", "reversed", "foreign"])
def test_fit(form, case, seen):
    scene = FORMS[form](rasterseg.open_scene(case[0]))
    rasterseg.fit(scene, case[1], fit_on="all", em_rounds=1)
    assert (reader_source(scene.data) is None) == (form in UNKNOWN)
    assert seen.by_whole_graph == ({"expect"} if form in UNKNOWN else set())
    assert "expect" in seen.with_halo & (seen.in_batches | seen.by_whole_graph)


def test_a_south_up_file(case, seen, tmp_path):
    south_up = Grid(SHAPE, TRANSFORM, None).flipped((-2,)).transform
    path = save(tmp_path / "south.tif", pixels(case[0])[:, ::-1], transform=south_up)
    rasterseg.write(
        rasterseg.segment(rasterseg.open_scene(path), case[2]).labels, tmp_path / "a.tif"
    )
    assert_inference_in_batches(seen)
    north_up = rasterseg.segment(rasterseg.open_scene(case[0]), case[2]).labels
    assert_array_equal(pixels(tmp_path / "a.tif")[::-1], north_up)


def test_smooth_and_evaluate(case, seen):
    first = rasterseg.segment(rasterseg.open_scene(case[0]), case[2], method="none")
    rasterseg.evaluate(rasterseg.smooth(first.probabilities).labels, case[1])
    assert_inference_in_batches(seen)


def test_series_with_its_priors(case, seen, tmp_path):
    frames = [save(tmp_path / f"s_2020-01-0{day}.tif", pixels(case[0])) for day in (1, 2)]
    rasterseg.series(frames, case[1], tmp_path / "maps", iterations=8, rounds=1)
    assert "moments" in seen.in_batches
    assert_inference_in_batches(seen)


def test_glacier_map_and_inventory(seen, tmp_path):
    save_ground(tmp_path, (241, 161))
    save_scene(tmp_path / "scene", cover((241, 161)), 2004)
    given = {"dem": tmp_path / "dem.tif", "outlines": tmp_path / "outlines.gpkg"}
    map_glaciers(tmp_path / "scene", tmp_path / "map", **given)
    assert_inference_in_batches(seen)
    seen.in_batches.clear()
    make_inventory(tmp_path / "map/classes.tif", tmp_path / "inventory", **given)
    assert seen.in_batches and not seen.by_whole_graph


@pytest.fixture
def reading_threads(monkeypatch):
    """The names of the threads that have read windows of a file."""
    names, read = set(), BandReader.__call__

    def noting(reader, window):
        names.add(threading.current_thread().name)
        return read(reader, window)

    monkeypatch.setattr(BandReader, "__call__", noting)
    return names


@pytest.mark.parametrize("kind", ["synchronous", "threads", "callable", "executor"])
def test_every_read_is_on_the_configured_scheduler(kind, case, reading_threads, seen, tmp_path):
    scene = rasterseg.open_scene(case[0])
    # Labels from elsewhere, which have to be resampled.
    labels = rasterseg.open_map(case[1]).isel(x=slice(None, None, 2))
    reading_threads.clear()
    with ThreadPoolExecutor(1, "chosen") as pool:
        own = {"executor": pool, "callable": lambda *a, **_: dask.threaded.get(*a, pool=pool)}
        with dask.config.set(scheduler=own.get(kind, kind)):
            model = rasterseg.fit(scene, labels, fit_on="all", em_rounds=1)
            rasterseg.write(rasterseg.segment(scene, model).labels, tmp_path / "map.tif")
    start = {"synchronous": threading.current_thread().name, "threads": "ThreadPoolExecutor"}
    assert reading_threads
    assert all(name.startswith(start.get(kind, "chosen")) for name in reading_threads)
    assert_array_equal(pixels(tmp_path / "map.tif"), rasterseg.segment(scene, model).labels)


def test_processes_do_the_reading_if_they_are_configured(
    case, reading_threads, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONHASHSEED", "1")  # or Dask would set it for good
    labels = rasterseg.segment(rasterseg.open_scene(case[0]), case[2]).labels
    reading_threads.clear()
    with dask.config.set(scheduler="processes"), rasterseg.running(workers=1):
        rasterseg.write(labels, tmp_path / "map.tif")
    assert not reading_threads
    assert_array_equal(pixels(tmp_path / "map.tif"), labels)
