"""Runs, polygons and statistics against brute force on whole arrays, for any chunks."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from rasterseg.chunked import halo
from rasterseg.zonal import polygons
from rasterseg.zonal.run_length import encode, position
from rasterseg.zonal.statistics import Extreme, Histogram, Mean, Median, zonal_statistics

seeded = settings(max_examples=30, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module", autouse=True)
def tiny_chunks():
    """Or else maps this small would be one tile."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(halo, "fit_halo", lambda lengths, _: lengths)
        patch.setattr(polygons, "_SIDE", 8)
        yield


@st.composite
def maps(draw):
    """Zones from 0 in patches, ragged chunks for them, and a generator."""
    lengths = st.lists(st.integers(1, 9), min_size=1, max_size=4).map(tuple)
    chunks = draw(lengths), draw(lengths)
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    rows, columns = np.indices([sum(axis) for axis in chunks]) // draw(st.integers(1, 4))
    return rng.integers(0, draw(st.integers(1, 30)), (36, 36))[rows, columns], chunks, rng


def runs_of(zones, chunks=-1):
    runs = encode([da.from_array(zones, chunks)], lambda values: values + 1)
    return replace(runs, values=(runs.values - 1).clip(0))


def per_pixel(runs, values):
    return values[runs.index(position(runs.shape, *np.indices(runs.shape)))]


@seeded
@given(maps())
def test_runs_hold_the_pixels_and_nothing_of_the_chunks(drawn):
    zones, chunks, _ = drawn
    runs = runs_of(zones, chunks)
    assert np.array_equal(runs.starts, runs_of(zones).starts)
    assert np.array_equal(runs.raster(chunks).compute(), zones)


@seeded
@given(maps())
def test_components_are_those_of_scipy(drawn):
    chosen = drawn[0] % 2
    runs = runs_of(chosen, drawn[1])
    found = per_pixel(runs, runs.components(runs.values))[chosen > 0]
    expected, count = ndimage.label(chosen)
    assert len({*zip(found, expected[chosen > 0], strict=True)}) == len({*found}) == count


@seeded
@given(maps())
def test_main_neighbours_have_the_longest_border(drawn):
    zones, runs = drawn[0], runs_of(*drawn[:2])
    borders = np.zeros((zones.max() + 1,) * 2, int)
    for view in (zones, zones.T, zones[::-1], zones.T[::-1]):
        np.add.at(borders, (view[1:], view[:-1]), 1)
    odd = runs.values % 2 == 1
    found = runs.main_neighbours(np.where(odd, runs.values, 0), np.where(odd, 0, runs.values))
    for zone in np.unique(runs.values[odd]):
        lengths = {other: borders[zone, other] for other in range(2, len(borders), 2)} | {0: 0.5}
        assert lengths[found[zone]] == max(lengths.values())


def test_the_perimeter_of_a_disc_is_not_that_of_its_staircase():
    runs = runs_of((np.hypot(*np.indices((99, 99)) - 49.3) < 40).astype(int))
    length = runs.perimeters(runs.values > 0, runs.values == 0).sum()
    assert length == pytest.approx(2 * np.pi * 40, rel=0.01)


@seeded
@given(maps())
def test_outlines_are_the_unions_of_pixels_across_seams(drawn):
    zones, count = drawn[0], drawn[0].max() + 1
    shapes = polygons.outlines_of(runs_of(zones), count)
    assert len(shapes) == count and shapely.is_valid(shapes).all()
    for zone, shape in enumerate(shapes, 1):
        y, x = np.nonzero(zones == zone)
        assert shape.equals(shapely.union_all(shapely.box(x, y, x + 1, y + 1)))


def value(pixels):
    return pixels.read("values")


REDUCTIONS = {
    "mean": Mean(value),
    "diagonal": Mean(lambda pixels: pixels.read("values", 1, -1) / 4, steps=4),
    "lowest": Extreme(value, np.minimum),
    "highest": Extreme(value, np.maximum),
    "median": Median(value),
    "histogram": Histogram(value),
}


@seeded
@given(maps())
def test_statistics_are_those_of_each_zone_by_itself(drawn):
    zones, chunks, rng = drawn
    values = rng.integers(-5, 5, zones.shape).astype(np.float32)
    values[(rng.random(zones.shape) < 0.2) | (zones == 2)] = np.nan
    runs = runs_of(zones)
    areas = rng.uniform(1, 3, len(runs.values))
    found, whole = (
        zonal_statistics(
            runs, areas, {"values": da.from_array(values[None], cut)}, REDUCTIONS, title="Test"
        )
        for cut in ((1, *chunks), -1)
    )
    assert all(found[name].equals(whole[name]) for name in REDUCTIONS)
    assert {len(table) for table in found.values()} == {zones.max()}
    diagonal = np.pad(values, 1, constant_values=np.nan)[2:, :-2] / 4
    for row in range(zones.max()):
        inside = zones == row + 1
        known = inside & np.isfinite(values)
        if not known.any():
            assert all(np.isnan(found[n].loc[row]).all() for n in REDUCTIONS if n != "diagonal")
            continue
        area = per_pixel(runs, areas)
        weights = np.rint(256 * area / area[inside].mean())
        assert found["mean"][row] == np.average(values[known], weights=weights[known])
        if (there := inside & np.isfinite(diagonal)).any():
            assert found["diagonal"][row] == np.average(diagonal[there], weights=weights[there])
        median = np.quantile(values[known], 0.5, weights=weights[known], method="inverted_cdf")
        assert found["median"][row] == median
        histogram = {v: weights[known & (values == v)].sum() for v in set(values[known])}
        assert found["histogram"].loc[row].dropna().to_dict() == histogram
        for name, extreme in (("lowest", min(histogram)), ("highest", max(histogram))):
            first = position(zones.shape, *np.argwhere(known & (values == extreme))[0])
            assert found[name].loc[row].to_dict() == {"value": extreme, "position": first}
