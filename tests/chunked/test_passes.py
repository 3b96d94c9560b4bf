from dataclasses import dataclass, field
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.ndimage import maximum_filter
from support.labelled_files import patchwork

import rasterseg
from rasterseg.chunked import plan
from rasterseg.chunked.cache import caching
from rasterseg.chunked.execute import stream
from rasterseg.chunked.halo import map_tiles
from rasterseg.chunked.windows import from_reader, map_pixels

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
    assert bool(tiled.sources) == from_file
    expected = maximum_filter(PIXELS, 2 * sum(depths) + 1, mode="nearest")
    assert_array_equal(gathered(tiled), expected)
    assert_array_equal(array.compute(), expected)


@pytest.mark.skipif(da.array_expr_enabled(), reason="Expressions have no layers to look at.")
def test_a_pass_over_a_file_builds_no_graph_of_the_scene():
    def tasks(side):
        """Those that a lazy raster holds, and the most that a batch of it takes."""
        reader, sizes = Counting(), []
        array = from_reader(reader, ((128,) * side,) * 2, PIXELS.dtype, token="pixels")
        raster = widest(array, 2).raster("values", np.float32)

        def measure(graph, keys):
            sizes.append(len(graph))
            raise InterruptedError

        with dask.config.set(scheduler=measure), pytest.raises(InterruptedError):
            stream(widest(raster, 0), print, title="")
        layers = raster.dask.layers.values()
        return sum(len(layer) for layer in layers if layer.is_materialized()), sizes

    assert tasks(10) == tasks(40)


def test_a_batch_reads_thin_rims():
    reader = Counting()
    gathered(widest(lazy(reader, 256), 2))
    assert (0, 256, 512, 544) in reader.asked


def spans(length):
    ends = st.lists(st.integers(0, length - 1), min_size=2, max_size=2).map(sorted)
    forwards = ends.map(lambda pair: slice(pair[0], pair[1] + 1))
    return forwards | ends.map(lambda pair: slice(pair[1], pair[0] - 1 if pair[0] else None, -1))


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.sampled_from([0, -1, [1], slice(1, None), [2, 0], slice(None, None, -1)]),
    spans(PIXELS.shape[0]),
    spans(PIXELS.shape[1]),
    st.booleans(),
)
def test_the_source_of_a_slice_gives_what_numpy_gives(bands, rows, columns, from_pass):
    array, values = lazy(Counting(), 256), PIXELS
    if from_pass:
        array, values = widest(array, 1).raster("values", np.float32), maximum_filter(PIXELS, 3)
    array = map_pixels(lambda block: np.stack([block, 2 * block, 3 * block]), array, "f4", 3)
    part = array[bands, rows, columns].astype("f2")
    expected = np.stack([values, 2 * values, 3 * values])[bands][..., rows, columns].astype("f2")
    tiled = map_tiles(lambda core, _, block: (core, block), [part], name="copy")
    found = np.zeros_like(expected)
    stream(tiled, lambda _, result: np.copyto(found[result[0].slices], result[1]), title="")
    assert tiled.sources
    assert_array_equal(found, expected)


@pytest.mark.skipif(da.array_expr_enabled(), reason="Expressions cannot be assigned to.")
def test_an_array_that_was_assigned_to_is_not_read_from_its_file():
    array = lazy(Counting())
    array[:10] = 7
    assert (gathered(widest(array, 0))[:10] == 7).all()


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
