from dataclasses import dataclass, field
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from scipy.ndimage import maximum_filter
from support.labelled_files import patchwork

import rasterseg
from rasterseg.chunked import plan
from rasterseg.chunked.cache import caching
from rasterseg.chunked.execute import stream
from rasterseg.chunked.halo import map_tiles
from rasterseg.chunked.windows import from_reader

PIXELS = np.random.default_rng(0).random((643, 900), np.float32)


@dataclass
class Counting:
    asked: list = field(default_factory=list)

    def __call__(self, window):
        self.asked.append(window)
        return PIXELS[window.slices].copy()


def lazy(reader, side=128):
    chunks = tuple(plan.split(length, side) for length in PIXELS.shape)
    return from_reader(reader, chunks, PIXELS.dtype, token="pixels")


def _widest(depth, core, tile, block):
    values = maximum_filter(block, 2 * depth + 1, mode="nearest")
    return {"core": core, "values": values[core.within(tile)]}


def widest(array, depth):
    return map_tiles(partial(_widest, depth), [array], depth, name="widest")


def gathered(tiled, **options):
    out = np.zeros_like(PIXELS)

    def add(_, result):
        out[result["core"].slices] += result["values"]

    stream(tiled, add, title="", **options)
    return out


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(plan, "_USUAL_BATCH", 2)
    with rasterseg.running(workers=1):
        yield


@pytest.mark.parametrize("depths", [(0,), (2,), (10,), (150,), (10, 0), (2, 140), (140, 2, 10)])
@pytest.mark.parametrize("from_file", [True, False])
def test_batches_of_chained_passes_equal_the_whole(depths, from_file):
    array = lazy(Counting()) if from_file else da.from_array(PIXELS, 128)
    for depth in depths:
        tiled = widest(array, depth)
        array = tiled.raster("values", np.float32)
    assert bool(tiled.tiles.sources) == from_file
    expected = maximum_filter(PIXELS, 2 * sum(depths) + 1, mode="nearest")
    assert_array_equal(gathered(tiled), expected)
    assert_array_equal(array.compute(), expected)


def test_a_pass_over_a_file_builds_no_graph_of_the_scene_and_reads_thin_rims():
    reader = Counting()
    tiled = widest(lazy(reader, 256), 2)
    gathered(tiled)
    assert "results" not in vars(tiled)
    assert (0, 256, 512, 544) in reader.asked


def test_the_flat_chunks_of_strips_are_read_a_row_at_a_time():
    reader, chunks = Counting(), (plan.split(643, 128), (512, 388))
    tiled = widest(from_reader(reader, chunks, PIXELS.dtype, token="strips"), 2)
    assert_array_equal(gathered(tiled), maximum_filter(PIXELS, 5, mode="nearest"))
    assert {window[2:] for window in reader.asked} == {(0, 900)}


def test_skipped_chunks_are_not_computed():
    done, seen = {(0, 0), (0, 1), (1, 0), (1, 1), (3, 3)}, []
    stream(widest(lazy(Counting()), 0), lambda index, _: seen.append(index), title="", skip=done)
    assert sorted([*seen, *done]) == list(np.ndindex(6, 8))


@pytest.mark.parametrize(("cache", "decodes_again"), [(None, False), (0, True)])
def test_a_cache_spares_decoding_and_leaves_nothing(tmp_path, cache, decodes_again):
    reader = Counting()
    with rasterseg.running(cache=cache), caching(tmp_path):
        first = gathered(widest(lazy(reader), 2), repeats=True)
        reader.asked.clear()
        assert_array_equal(gathered(widest(lazy(reader), 2)), first)
    assert bool(reader.asked) == decodes_again
    assert not list(tmp_path.iterdir())


def test_a_cache_keeps_what_fits(tmp_path):
    with dask.config.set({"rasterseg.cache": 500_000}), caching(tmp_path):
        assert_array_equal(gathered(widest(lazy(Counting()), 0), repeats=True), PIXELS)
        assert 400_000 < sum(np.load(file).nbytes for file in tmp_path.rglob("*.npy")) <= 500_000


def test_a_scene_opened_earlier_takes_the_chunks_and_goes_to_zarr(tmp_path):
    image, labels, _ = patchwork(tmp_path, shape=(258, 259))
    scene = rasterseg.open_scene(image)
    model = rasterseg.fit(scene, labels)
    with rasterseg.running(chunk=128):
        result = rasterseg.segment(scene, model)
    assert result.labels.chunks == ((128, 128, 2), (128, 128, 3))
    result[["labels"]].to_zarr(tmp_path / "own.zarr", zarr_format=2)
    stored = xr.open_zarr(tmp_path / "own.zarr", mask_and_scale=False).labels
    assert_array_equal(stored, rasterseg.segment(scene, model).labels)
