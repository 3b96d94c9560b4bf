import json

import msgspec
import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely
from affine import Affine
from pyproj import Geod, Transformer
from rasterio.crs import CRS
from sklearn import metrics
from support.output_rasters import (
    UTM,
    as_labels,
    as_probabilities,
    random_labels,
    random_probabilities,
)

import rasterseg
from rasterseg.accuracy.compare import evaluate
from rasterseg.accuracy.measures import Evaluation, LeftOut, stratified_estimates
from rasterseg.accuracy.text import format_evaluation
from rasterseg.errors import InputError
from rasterseg.raster.legend import MapClass

SHAPE = (270, 400)
NORTH = (Affine(0.01, 0, 10, 0, -0.01, 70), CRS.from_epsg(4326))


def patches(seed, side=8):
    coarse = random_labels((SHAPE[0] // side + 1, SHAPE[1] // side), seed).values
    return as_labels(coarse.repeat(side, 0).repeat(side, 1)[: SHAPE[0]])


def row_of(values, **names):
    legend = tuple(MapClass(value, name) for name, value in names.items())
    numbered = tuple(MapClass(value, str(value)) for value in sorted(set(values)))
    return as_labels(np.uint8([values]), legend or numbered)


def test_scores_equal_scikit_learn(tmp_path):
    mapped, truth = random_labels(SHAPE), patches(1)
    rasterseg.write({tmp_path / "map.tif": mapped, tmp_path / "truth.tif": truth})
    result = evaluate(tmp_path / "map.tif", tmp_path / "truth.tif")
    labelled, observed = truth.values != 255, mapped.values != 255
    pair = truth.values[labelled & observed], mapped.values[labelled & observed]
    assert result.accuracy == metrics.accuracy_score(*pair)
    np.testing.assert_array_equal(result.confusion, metrics.confusion_matrix(*pair))
    for key, name in ("precision",) * 2, ("recall",) * 2, ("f1",) * 2, ("iou", "jaccard"):
        expected = getattr(metrics, f"{name}_score")(*pair, average=None)
        assert [getattr(score, key) for score in result.classes] == pytest.approx(expected)
    assert result.left_out == LeftOut((~labelled).sum(), 0, (labelled & ~observed).sum())
    assert result.classes[1].mapped_area == pytest.approx((mapped.values == 4).sum() * 900e-6)
    assert result.sampling == "patches"
    assert "not a probability sample" in format_evaluation(result)


def test_boundary_accuracy_equals_brute_force():
    mapped, truth = random_labels(SHAPE).values, patches(1).values
    squares = np.lib.stride_tricks.sliding_window_view(np.pad(truth, 2, "edge"), (5, 5))
    near = ((squares != truth[..., None, None]) & (squares != 255)).any(axis=(2, 3))
    near &= (truth != 255) & (mapped != 255)
    boundary = evaluate(as_labels(mapped).chunk(128), as_labels(truth)).boundary
    assert (boundary.pixels, boundary.accuracy) == (near.sum(), (mapped == truth)[near].mean())


def test_calibration_equals_its_definition():
    stack, truth = random_probabilities(SHAPE), patches(1)
    result = evaluate(patches(1), truth, probabilities=stack).calibration
    used = (truth.values != 255) & np.isfinite(stack.values[0])
    p, actual = stack.values[:, used].astype(float), np.searchsorted([0, 4, 9], truth.values[used])
    bins = np.digitize(p.max(axis=0), np.linspace(0, 1, 16), right=True)
    gaps = p.max(axis=0) - (p.argmax(axis=0) == actual)
    error = sum(abs(gaps[bins == b].sum()) for b in range(16)) / used.sum()
    assert result.pixels == sum(b.pixels for b in result.reliability) == used.sum()
    assert result.expected_error == pytest.approx(error, abs=1e-6)  # float32 probabilities
    assert result.brier == pytest.approx(((p - np.eye(3)[:, actual]) ** 2).sum(0).mean(), abs=1e-6)


def test_probabilities_are_paired_by_name_and_checked():
    mapped = row_of([1, 2], ice=1, rock=2)
    certain = np.float32([[[0, 1]], [[1, 0]]])
    stack = as_probabilities(certain, (MapClass(1, "rock"), MapClass(2, "ice")))
    result = evaluate(mapped, mapped, probabilities=stack)
    assert (result.calibration.expected_error, result.calibration.brier) == (0, 0)
    assert "Brier score 0.0000" in format_evaluation(result)
    with pytest.raises(InputError, match="not on the map's grid"):
        evaluate(mapped, mapped, probabilities=random_probabilities((3, 3)))
    with pytest.raises(InputError, match="are not the map's"):
        evaluate(mapped, mapped, probabilities=random_probabilities((1, 2)))


def test_chunks_change_nothing():
    mapped, truth = (as_labels(a.values, place=NORTH) for a in (patches(0), patches(1)))
    stack = random_probabilities(SHAPE).assign_coords(mapped.coords)
    results = []
    for side in (128, 512):
        with rasterseg.running(chunk=side):
            results.append(evaluate(mapped.chunk(side), truth, probabilities=stack))
    assert results[0] == results[1]


def test_classes_match_by_name_and_absent_ones_are_reported():
    mapped = row_of([1, 1, 2, 3], ice=1, rock=2, lake=3, cloud=4)
    result = evaluate(mapped, row_of([2, 2, 1, 7], rock=1, Ice=2, forest=7))
    assert (result.matched_by, result.accuracy) == ("name", 0.75)
    pairing = [(score.value, score.reference_value) for score in result.classes]
    assert pairing == [(1, 2), (2, 1), (3, None), (4, None), (None, 7)]
    assert result.confusion[4] == (0, 0, 1, 0, 0)
    assert [score.iou for score in result.classes] == [1, 1, 0, None, 0]
    assert "The map has no class 'forest'" in format_evaluation(result)
    json.dumps(msgspec.to_builtins(result), allow_nan=False)
    assert msgspec.json.decode(msgspec.json.encode(result), type=Evaluation) == result


def test_classes_match_by_value_when_a_side_has_no_names():
    result = evaluate(row_of([1, 1, 2], ice=1, rock=2), row_of([1, 2, 2]))
    assert (result.matched_by, result.confusion) == ("value", ((1, 0), (1, 1)))
    assert result.sampling == "complete"


def test_references_that_cannot_be_compared_are_refused():
    with pytest.raises(InputError, match="none of its classes"):
        evaluate(row_of([1, 2], ice=1, rock=2), row_of([1, 2], wheat=1, maize=2))
    with pytest.raises(InputError, match="no single class"):
        evaluate(row_of([1, 255, 255], a=1, b=2), row_of([255, 1, 2], a=1, b=2))


def test_points_in_another_crs_with_a_set_of_classes(tmp_path):
    mapped = row_of([1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3], ice=1, rock=2, lake=3)
    x, y = UTM[0].c + 30 * np.array([0.5, 2.5, 4.5, 6.5, 8.5]), np.full(5, UTM[0].f - 15)
    points = shapely.points(*Transformer.from_crs(32645, 4326, always_xy=True).transform(x, y))
    cover = np.array(["ice", "rock", "rock", "rock", "ice|rock"], object)
    path = tmp_path / "points.gpkg"
    pyogrio.raw.write(
        path, shapely.to_wkb(points), [cover], ["cover"], geometry_type="Point", crs="EPSG:4326"
    )
    result = evaluate(mapped, path, label_field="cover")
    assert (result.accuracy, result.left_out) == (0.75, LeftOut(6, 1, 0))
    assert (result.sampling, result.boundary.pixels) == ("scattered", 2)
    assert result.estimated_accuracy is None
    assert "where the map says 'lake', so areas cannot" in format_evaluation(result)


def test_the_worked_example_of_olofsson_2014():
    samples = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]]).T
    pixels = np.array([200_000, 150_000, 3_200_000, 6_450_000])
    overall, shares = stratified_estimates(samples, pixels)
    hectares = [(round(s.value * 900_000), round(s.margin * 900_000)) for s in shares]
    assert hectares == [(21_158, 6_158), (11_686, 3_756), (285_770, 15_510), (581_386, 16_282)]
    assert (round(overall.value, 2), round(overall.margin, 2)) == (0.95, 0.02)


@pytest.mark.parametrize(
    "place", [NORTH, (Affine(500, 0, 1e6, 0, -500, 9e6), CRS.from_epsg(3857))], ids=["deg", "web"]
)
def test_areas_are_true_on_grids_that_distort_them(place):
    values = np.zeros(SHAPE, np.uint8)
    values[:100] = 4
    mapped = as_labels(values, place=place)
    a, _, left, _, e, top = place[0][:6]
    outline = shapely.segmentize(shapely.box(left, top + 100 * e, left + SHAPE[1] * a, top), a)
    angles = Transformer.from_crs(place[1], 4326, always_xy=True).transform(*outline.exterior.xy)
    expected = Geod(ellps="WGS84").polygon_area_perimeter(*angles)[0] / 1e6
    score = evaluate(mapped, mapped).classes[1]
    assert score.mapped_area == pytest.approx(expected, rel=1e-6)  # Chords stand for arcs.
    assert score.estimated_area.value == pytest.approx(score.mapped_area)


def test_areas_are_in_pixels_without_a_crs():
    mapped = as_labels(np.uint8([[0, 4, 4, 9]]), place=(UTM[0], None))
    result = evaluate(mapped, mapped)
    assert (result.area_unit, result.classes[1].mapped_area) == ("pixels", 2)


def test_a_foreign_map_with_scaled_probabilities(tmp_path):
    rasters = {
        "map.tif": np.float32([[[0, 0, 5, np.nan]]]),
        "truth.tif": np.uint8([[[0, 5, 5, 5]]]),
        "p.tif": np.uint16([[[7000, 7000, 0, 0]], [[3000, 3000, 10000, 0]]]),
    }
    for name, values in rasters.items():
        layout = {"width": 4, "height": 1, "count": len(values), "dtype": values.dtype}
        with rasterio.open(tmp_path / name, "w", transform=UTM[0], crs=UTM[1], **layout) as raster:
            raster.write(values)
    mapped, truth, stack = (tmp_path / name for name in rasters)
    result = evaluate(mapped, truth, probabilities=stack, background="other")
    assert (result.confusion, result.left_out.unobserved) == (((1, 0), (1, 1)), 1)
    assert result.calibration.expected_error == pytest.approx(0.4 / 3)


def test_a_class_without_a_name_is_known_by_its_value():
    result = evaluate(row_of([0, 1], other=0, ice=1), row_of([0, 1]), background="other")
    assert (result.matched_by, result.accuracy) == ("name", 1)


def test_a_lazy_map_must_keep_to_its_legend():
    with pytest.raises(InputError, match="the value 3, which its legend lacks"):
        evaluate(row_of([1, 3], ice=1, rock=2).chunk(), row_of([1, 2]))


def test_unnamed_outlines_are_the_class_that_is_not_background():
    outlines = row_of([0, 1], other=0, foreground=1)
    assert evaluate(row_of([2, 1], glacier=1, other=2), outlines).accuracy == 1
    assert evaluate(row_of([3, 1], debris=1, ice=2, other=3), outlines).accuracy == 0.5


def test_producers_accuracy_of_the_stratified_sample_of_olofsson_2014():
    samples = [[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]]
    mapped = np.uint8([1, 2, 3, 4]).repeat([4, 3, 64, 129])[:, None].repeat(400, axis=1)
    truth = np.full(mapped.shape, 255, np.uint8)
    apart = np.indices(mapped.shape)[1] % 4 == np.indices(mapped.shape)[0] % 2 * 2
    for value, counts in enumerate(samples, 1):
        places = np.flatnonzero((mapped == value) & apart)[: sum(counts)]
        truth.flat[places] = np.repeat([1, 2, 3, 4], counts)
    legend = tuple(MapClass(value, str(value)) for value in range(1, 5))
    classes = evaluate(as_labels(mapped, legend), as_labels(truth, legend)).classes
    assert [round(score.recall, 2) for score in classes] == [0.75, 0.85, 0.93, 0.96]
    assert [round(score.precision, 2) for score in classes] == [0.88, 0.73, 0.93, 0.96]
    assert classes[0].reference_pixels == 69
