"""A glacier across 180° measures as it does anywhere else."""

import numpy as np
import pytest
import shapely
from affine import Affine
from pyproj import Geod, Transformer
from support.glacier_maps import inventory
from support.input_files import save_features

from rasterseg.glaciers import measure_change

SHAPE = (160, 160)
SOUTH, NORTH, HALF = 71.196, 71.204, 0.012
OUTLINES = {
    "wrapped": shapely.box(180 - HALF, SOUTH, HALF - 180, NORTH),
    "to 360": shapely.box(180 - HALF, SOUTH, 180 + HALF, NORTH),
    "cut": shapely.box(180 - HALF, SOUTH, 180, NORTH) | shapely.box(-180, SOUTH, HALF - 180, NORTH),
}
KM2 = abs(Geod(ellps="WGS84").geometry_area_perimeter(OUTLINES["to 360"])[0]) / 1e6


def ground(crs, middle, south):
    """The glacier as far down as a latitude, heights that fall southwards by 20°, and the grid."""
    project = Transformer.from_crs(4326, crs, always_xy=True).transform
    x, y = project(middle, 71.2)
    across, down = (3e-4, 1e-4) if crs == "EPSG:4326" else (10, 10)
    transform = Affine(across, 0, x - 80 * across, 0, -down, y + 80 * down)
    rows, columns = np.indices(SHAPE) + 0.5
    longitude, latitude = project(*transform @ (columns, rows), direction="INVERSE")
    ice = (abs(longitude % 360 - 180) < HALF) & (latitude > south) & (latitude < NORTH)
    heights = 900 + (latitude - 71.2) * 111_577 * np.tan(np.radians(20))
    return ice, {"heights": heights, "profile": {"crs": crs, "transform": transform}}


@pytest.mark.parametrize("form", OUTLINES)
@pytest.mark.parametrize(
    ("crs", "middle"),
    [("EPSG:32660", 180), ("EPSG:3413", 180), ("EPSG:4326", 180), ("EPSG:4326", -180)],
)
def test_inventory_and_change(tmp_path, crs, middle, form):
    fields = {"rgi_id": ["A"], "src_date": ["1990-09-01"]}
    old = save_features(tmp_path / "old.gpkg", [OUTLINES[form]], crs="EPSG:4326", **fields)
    ice, where = ground(crs, middle, SOUTH)
    result = inventory(tmp_path, "a", ice, outlines=old, date="2000-09-01", **where)
    (row,) = result.glaciers.itertuples()
    assert (row.rgi_id, row.parts, row.cut_by_edge, row.observed_share) == ("A", 1, False, 1)
    # Pixels of 10 m along 3.5 km of margin.
    assert [row.area_km2, row.old_area_km2] == pytest.approx([KM2, KM2], rel=0.02)
    assert [row.slope_deg, row.aspect_deg] == pytest.approx([20, 180], abs=0.1)
    assert 179.98 < abs(row.cenlon) <= 180 and 179.98 < abs(row.termlon) <= 180

    ice, where = ground("EPSG:32601", 180, 71.2)
    inventory(tmp_path, "b", ice, date="2020-09-01", **where)
    for name, options in {"between": {}, "since": {"outlines": old}}.items():
        change = measure_change([tmp_path / "a", tmp_path / "b"], tmp_path / name, **options)
        assert change.glaciers["rgi_id"].tolist() == ["A"]
        assert change.glaciers["change_pct"][0] == pytest.approx(-50, abs=1.5)
