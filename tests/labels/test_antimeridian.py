import numpy as np
import pytest
import shapely
from affine import Affine
from numpy.testing import assert_array_equal
from pyproj import Transformer
from rasterio.crs import CRS
from rasterio.features import rasterize
from support.input_files import noise, save, save_features

from rasterseg import open_labels, open_scene
from rasterseg.io.vectors import read_features
from rasterseg.raster.grid import Grid

SHAPE = (100, 120)
PIXELS = Affine.translation(-60, -50)
SCENES = {
    "UTM 60": ("EPSG:32760", Affine(30, 0, 819_800, 0, -30, 8_140_000)),
    "UTM 1": ("EPSG:32701", Affine(30, 0, 180_200, 0, -30, 8_140_000)),
    "east of 180": ("EPSG:4326", Affine(0.001, 0, 180, 0, -0.001, -17)),
    "west of -180": ("EPSG:4326", Affine(0.001, 0, -180, 0, -0.001, -17)),
    "polar": ("EPSG:3031", Affine(30, 0, 0, 0, -30, -1_300_000)),
    "Mercator": ("EPSG:3857", Affine(30, 0, 20_037_500, 0, -30, -1_900_000)),
}
# In pixels: across the middle with a hole on either side, and one on each side.
HOLES = shapely.box(30, 20, 40, 30) | shapely.box(80, 20, 90, 30)
DRAWN = [
    shapely.box(20, 10, 100, 40) - HOLES,
    shapely.box(5, 60, 25, 90),
    shapely.box(70, 60, 99, 90),
]


def stored(shapes, transform, own, crs):
    """With every x within half a turn of Greenwich, as files have them."""

    def move(x, y):
        x, y = Transformer.from_crs(own, 4326, always_xy=True).transform(*transform @ (x, y))
        return Transformer.from_crs(4326, crs, always_xy=True).transform((x + 180) % 360 - 180, y)

    return shapely.transform(shapes, move, interleaved=False)


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "EPSG:3832"])
@pytest.mark.parametrize("place", SCENES)
def test_polygons_across_180_label_mask_and_outline_their_own_ground(tmp_path, place, crs):
    own, transform = SCENES[place]
    transform @= PIXELS
    image = save(tmp_path / "a.tif", noise(SHAPE), crs=own, transform=transform)
    shapes = stored(DRAWN, transform, own, crs)
    path = save_features(tmp_path / "a.gpkg", shapes, crs=crs, c=[1, 2, 3])
    expected = rasterize(zip(DRAWN, [1, 2, 3], strict=True), SHAPE)
    assert_array_equal(open_labels(path, open_scene(image)).codes, expected)
    assert_array_equal(open_scene(image, mask=path)[0].isnull(), expected > 0)
    found = read_features(path, Grid(SHAPE, transform, CRS.from_string(own))).geometries
    areas = shapely.area(found) / abs(transform.determinant)
    assert areas == pytest.approx(shapely.area(DRAWN), rel=1e-3)


def pixels(tmp_path, shape, transform):
    image = save(tmp_path / "a.tif", noise((18, 36)), crs="EPSG:4326", transform=transform)
    path = save_features(tmp_path / "a.gpkg", [shape], crs="EPSG:4326")
    return open_labels(path, open_scene(image)).codes.compute()


def test_a_grid_of_the_world_gets_a_polygon_at_both_edges(tmp_path):
    found = pixels(tmp_path, shapely.box(170, 0, -170, 10), Affine(10, 0, -180, 0, -10, 90))
    assert np.argwhere(found).tolist() == [[8, 0], [8, 35]]


@pytest.mark.parametrize(
    "bounds", [(-180, -90, 180, 90), (-180, 20, 180, 30), (-170, -60, 170, 70)]
)
def test_a_box_round_the_world_keeps_its_inside(tmp_path, bounds):
    assert pixels(tmp_path, shapely.box(*bounds), Affine(0.1, 0, 86, 0, -0.1, 28)).all()
