import shutil

import numpy as np
import pytest
import shapely
from affine import Affine
from numpy.testing import assert_array_equal
from pyproj import Transformer
from support.input_files import NORTH, UTM, WEST, box, legend_tag, noise, save, save_features

from rasterseg import InputError, open_labels, open_map, open_scene, running
from rasterseg.raster.legend import MapClass
from rasterseg.raster.window import Window

SHAPE = (300, 400)
TRUTH = np.zeros(SHAPE, np.uint8)
TRUTH[10:50, 100:280], TRUTH[200:290, 20:60] = 1, 2
BOXES = [box(10, 50, 100, 280), box(200, 290, 20, 60)]
TO_DEGREES = Transformer.from_crs(UTM, "EPSG:4326", always_xy=True).transform


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    with running(chunk=128):
        return open_scene(save(tmp_path_factory.mktemp("scene") / "a.tif", noise(SHAPE)))


def classes(labels):
    return {entry.value: entry.name for entry in labels.legend}


def check(labels, codes):
    assert_array_equal(labels.codes, codes)
    for cell in Window.of(SHAPE).cells(256):
        expected = np.bincount(codes[cell.slices].ravel(), minlength=len(labels.permits))
        assert_array_equal(labels.counts[cell.top // 256, cell.left // 256], expected)


RASTERS = {
    "zeros": lambda path: save(path, TRUTH),
    "nodata": lambda path: save(path, np.int16([-1, 0, 700])[TRUTH], nodata=-1),
    "floats": lambda path: save(path, np.float32([np.nan, 0, 5])[TRUTH], nodata=np.nan),
    "coarse": lambda path: save(
        path, TRUTH[::2, ::2], transform=Affine(20, 0, WEST, 0, -20, NORTH)
    ),
    "part": lambda path: save(path, TRUTH[:295, :290]),
    "south-up": lambda path: save(
        path, TRUTH[::-1], transform=Affine(10, 0, WEST, 0, 10, NORTH - 3000)
    ),
    "no grid": lambda path: save(path, TRUTH, crs=None, transform=None),
    "numpy": lambda _: TRUTH.astype(int),
    "masked": lambda _: np.ma.masked_equal(TRUTH, 0) - 1,
    "xarray": lambda path: open_map(RASTERS["coarse"](path)),
}


@pytest.mark.parametrize("kind", RASTERS)
def test_rasters(tmp_path, scene, kind):
    labels = open_labels(RASTERS[kind](tmp_path / "a.tif"), scene)
    check(labels, TRUTH)
    assert labels.codes.chunks == scene.chunks[1:] and labels.codes.dtype == np.uint8
    assert labels.permits.tolist() == [[1, 1], [1, 0], [0, 1]] and not labels.named


def test_what_zero_means(scene):
    mask = (TRUTH > 0) * np.uint8(255)
    assert classes(open_labels(mask, scene)) == {0: "0", 255: "255"}
    assert classes(open_labels(mask, scene, unlabelled=0)) == {255: "255"}
    assert classes(open_labels(mask, scene, background="rock", foreground="ice")) == {
        0: "rock",
        255: "ice",
    }
    assert list(classes(open_labels(TRUTH, scene, unlabelled="none"))) == [0, 1, 2]
    assert list(classes(open_labels(TRUTH, scene, unlabelled=2))) == [0, 1]


def test_names_and_colours_of_a_raster(tmp_path, scene):
    tags = legend_tag((1, "ice", "#ffffff"), (2, "ice|lake", None))
    labels = open_labels(save(tmp_path / "a.tif", TRUTH, tags=tags), scene)
    assert labels.legend == (MapClass(1, "ice", "#ffffff"), MapClass(3, "lake"))
    check(labels, np.uint8([0, 1, 3])[TRUTH])
    path = save(tmp_path / "b.tif", TRUTH, palette={1: (255, 0, 0), 2: (0, 0, 255)})
    (tmp_path / "b.tif.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="1"><CategoryNames><Category/><Category>a &amp; b'
        "</Category></CategoryNames></PAMRasterBand></PAMDataset>"
    )
    legend = open_labels(path, scene).legend
    assert legend == (MapClass(1, "a & b", "#ff0000"), MapClass(2, "2", "#0000ff"))


@pytest.mark.parametrize("kind", ["gpkg", "geojson", "kml", "zip", "no prj", "degrees, no prj"])
def test_vector_formats(tmp_path, scene, kind):
    shapes, crs = BOXES, UTM
    if kind != "no prj":
        shapes, crs = shapely.transform(BOXES, TO_DEGREES, interleaved=False), "EPSG:4326"
    path = tmp_path / f"a.{kind if kind in ('gpkg', 'geojson', 'kml') else 'shp'}"
    save_features(path, shapes, crs=crs, kind="Polygon", Name=["ice", "lake"])
    if "prj" in kind:
        path.with_suffix(".prj").unlink()
    if kind == "zip":
        path = shutil.make_archive(f"{tmp_path}-zipped", "zip", tmp_path)
    labels = open_labels(path, scene)
    check(labels, TRUTH)
    assert classes(labels) == {1: "ice", 2: "lake"} and labels.named


@pytest.mark.parametrize(
    "text",
    [
        "x,y,class\n{x},{y},ice\n",
        "\ufeffClass; Easting; Northing\r\nice;{x},0;{y},0\r\n;;\r\n",
        "lat,lon,class\n{lat},{lon},ice\n",
        'WKT,class\n"POINT ({x} {y})",ice\n',
    ],
)
def test_points_in_a_table(tmp_path, scene, text):
    x, y = WEST + 1285, NORTH - 55
    lon, lat = TO_DEGREES(x, y)
    (tmp_path / "a.csv").write_bytes(text.format(x=x, y=y, lon=lon, lat=lat).encode())
    labels = open_labels(tmp_path / "a.csv", scene)
    assert np.argwhere(labels.codes.compute()).tolist() == [[5, 128]]
    assert classes(labels) == {1: "ice"}


def test_spellings_sets_and_paired_codes(tmp_path, scene):
    shapes = [*BOXES, box(0, 5, 0, 5), box(60, 70, 0, 5), box(-99, -90, 0, 5)]
    names = ["Ice ", "lake", "ice", "LAKE | ice", "bog"]
    path = save_features(tmp_path / "a.gpkg", shapes, cover=names, area=[1.5] * 5)
    labels = open_labels(path, scene, label_field="Cover")
    assert classes(labels) == {2: "ice", 3: "lake"}  # bog, off the scene, is 1
    expected = TRUTH.copy()
    expected[:5, :5], expected[60:70, :5] = 1, 3
    check(labels, expected)
    assert labels.permits[3].all()
    path = save_features(tmp_path / "b.gpkg", BOXES, cover=["ice", "lake"], code=[40, 0])
    assert classes(open_labels(path, scene, label_field="cover")) == {0: "lake", 40: "ice"}
    assert classes(open_labels(path, scene, label_field="code")) == {0: "0", 40: "40"}
    with pytest.raises(InputError, match="`label_field`, one of: cover, code"):
        open_labels(path, scene)


def test_background_within_an_extent(tmp_path, scene):
    path = save_features(tmp_path / "a.gpkg", BOXES, id=[7, 8])
    expected = (TRUTH > 0) + np.uint8(1)
    expected[:, 200:] = 0
    for extent in (save_features(tmp_path / "e.gpkg", [box(-9, 999, -9, 200)]), expected > 0):
        labels = open_labels(path, scene, background="rock", foreground="ice", label_extent=extent)
        assert classes(labels) == {0: "rock", 1: "ice"}
        check(labels, expected)


def test_a_polygon_round_the_world(tmp_path, scene):
    path = save_features(tmp_path / "a.gpkg", [shapely.box(-180, -90, 180, 90)], crs="EPSG:4326")
    check(open_labels(path, scene), np.ones(SHAPE, int))


def test_overlaps_are_unlabelled_unless_one_lies_inside_the_other(tmp_path, scene):
    shapes = [box(0, 100, 0, 100), box(50, 150, 50, 150), box(10, 20, 10, 20)]
    expected = np.zeros(SHAPE, int)
    expected[:100, :100], expected[50:150, 50:150], expected[10:20, 10:20] = 1, 2, 2
    expected[50:100, 50:100] = 0
    check(open_labels(save_features(tmp_path / "a.gpkg", shapes, c=[1, 2, 2]), scene), expected)


def test_any_geometry_ignores_chunks_and_order(tmp_path, scene):
    random = np.random.default_rng(0)
    # Vertices on pixel corners and centres, where ties are; most polygons cross themselves.
    points = (random.integers(0, 600, (60, 1, 2)) + random.integers(-90, 90, (60, 5, 2))) * (5, -5)
    kinds = (shapely.Polygon, shapely.LineString, shapely.MultiPoint)
    shapes = [kinds[i % 3](each + (WEST, NORTH)) for i, each in enumerate(points)]
    shapes[:3] = None, shapely.Polygon(), shapely.GeometryCollection(shapes[3:6])
    values = random.integers(1, 4, 60).tolist()
    forward = open_labels(save_features(tmp_path / "a.gpkg", shapes, c=values), scene)
    path = save_features(tmp_path / "b.gpkg", shapes[::-1], c=values[::-1])
    check(forward, open_labels(path, scene.chunk(-1)).codes.compute())
    assert forward.codes.name == open_labels(tmp_path / "a.gpkg", scene).codes.name


def test_layers(tmp_path, scene):
    for layer, shape in zip("ab", BOXES, strict=True):
        path = save_features(tmp_path / "a.gpkg", [shape], layer=layer)
    with pytest.raises(InputError, match="`label_layer` from: a, b"):
        open_labels(path, scene)
    check(open_labels(path, scene, label_layer="b"), TRUTH // 2)


REFUSED = {
    "more than 64": lambda f: save(f / "a.tif", noise(SHAPE) * noise(SHAPE, seed=1)),
    "more than 64 classes": lambda f: save_features(f / "a.gpkg", BOXES * 40, id=list(range(80))),
    "whole numbers": lambda f: save(f / "a.tif", TRUTH / 3),
    "does not overlap": lambda f: save(f / "a.tif", TRUTH, crs="EPSG:32610"),
    "no feature lies": lambda f: save_features(f / "a.gpkg", [box(900, 999, 0, 9)]),
    "labels no pixel": lambda f: save(f / "a.tif", TRUTH * 0),
    "has 2 bands": lambda f: save(f / "a.tif", np.array([TRUTH, TRUTH])),
    "has the shape": lambda _: TRUTH.T,
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals(tmp_path, scene, cause):
    with pytest.raises(InputError, match=cause):
        open_labels(REFUSED[cause](tmp_path), scene)


def test_real_outlines_give_their_published_raster(real_data):
    raster = open_map(real_data / "everest" / "labels_rgi.tif")
    outlines = real_data / "everest" / "15_rgi60_glacier_outlines.gpkg"
    codes = open_labels(outlines, raster, background="other").codes
    assert (codes - 1 == raster.data).mean() > 0.9999
