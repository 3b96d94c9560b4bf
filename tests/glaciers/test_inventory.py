import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely
from affine import Affine
from pyproj import Geod, Transformer
from scipy import ndimage
from support.glacier_maps import CLOUD, DEBRIS, ICE, LAKE, disc, inventory
from support.input_files import TRANSFORM, box, save, save_features
from support.reports import Report

from rasterseg import InputError, running
from rasterseg.cli.main import run
from rasterseg.glaciers import make_inventory


def test_everest_reproduces_the_table_of_rgi(real_data, tmp_path):
    data = real_data / "everest"
    outlines, dem = data / "15_rgi60_glacier_outlines.gpkg", data / "dem_90m_fitted_wgs84.tif"
    result = make_inventory(data / "labels_rgi.tif", tmp_path, dem=dem, outlines=outlines)
    meta, _, _, columns = pyogrio.raw.read(outlines)
    rgi = pd.DataFrame(dict(zip(meta["fields"], columns, strict=True)))
    both = result.glaciers.merge(rgi, left_on="rgi_id", right_on="RGIId")
    both = both[(both["Area"] > 0.5) & ~both["cut_by_edge"]]
    assert len(both) >= 15
    assert (both["area_km2"] / both["Area"] - 1).abs().max() < 0.02
    assert (both["zmed_m"] - both["Zmed"]).abs().max() < 60


def test_attributes_of_a_ring_on_a_plane(tmp_path):
    shape = (200, 200)
    classes = ICE * (disc(shape, 100, 100, 60) & ~disc(shape, 100, 100, 10))
    classes[5:8, 5:8] = ICE
    heights = 4000.0 - 2 * np.indices(shape)[0]
    heights[98:102, 50:60], heights[98:102, 140:150] = -9999, 32767
    (row,) = inventory(tmp_path, "a", classes, heights=heights).glaciers.itertuples()
    assert row.area_km2 == pytest.approx(np.pi * (0.6**2 - 0.1**2), rel=0.005)
    assert row.area_err_km2 == pytest.approx(2 * np.pi * 0.7 * 0.005, rel=0.02)
    assert len(row.geometry.geoms[0].interiors) == 1
    assert (row.zmin_m, row.zmax_m, row.zmean_m, row.aspect_sec) == (3682, 3920, 3801, 5)
    assert row.slope_deg == pytest.approx(np.degrees(np.arctan(0.2)), abs=0.02)
    assert abs(row.zmed_m - 3801) <= 1 and 0.99 < row.dem_share < 1
    assert pd.read_csv(tmp_path / "a/hypsometry.csv").iloc[0, 2:].sum() == 1000


def test_ids_flags_and_text(tmp_path):
    classes = np.zeros((200, 200))
    classes[10:90, 10:50] = ICE  # two glaciers, which advanced together
    classes[80:90, 10:30], classes[90:105, 10:28] = DEBRIS, LAKE
    classes[10:50, 100:120] = ICE
    classes[28:32, 100:120] = 0  # split
    classes[180:, :30] = classes[150:170, 100:130] = ICE
    classes[140:150, 100:130] = CLOUD
    shapes = [
        box(10, 50, 10, 30),
        box(10, 50, 30, 50),
        box(10, 50, 100, 120),
        box(10, 30, 150, 170),
    ]
    ids = ["=1+1", "</script><b>", "split", "gone"]
    old = save_features(tmp_path / "old.gpkg", shapes, RGIId=ids)
    result = inventory(tmp_path, "a", classes, outlines=old)
    table = result.glaciers.set_index("rgi_id")
    assert table["area_km2"][ids[:3]].tolist() == pytest.approx([0.16, 0.16, 0.072])
    assert table["area_err_km2"][ids[1]] == pytest.approx(1.2 * 0.005, rel=0.07)  # no divide
    assert (table["parts"]["split"], table["debris_share"][ids[0]]) == (2, 0.125)
    new = table[table["is_new"]]
    assert new[["cut_by_cloud", "cut_by_edge"]].values.tolist() == [[True, False], [False, True]]
    assert result.vanished["rgi_id"].tolist() == ["gone"]
    assert result.lakes["rgi_id"].tolist() == [ids[0]]
    assert "'=1+1" in (tmp_path / "a/hypsometry.csv").read_text()
    assert result.lakes["lake_id"].tolist() == ["LAKE-00001"]
    assert ids[1] in Report(tmp_path / "a").table["Glacier"].tolist()
    assert ids[1] not in (tmp_path / "a/report.html").read_text(encoding="utf-8")


def test_ice_is_conserved_and_connected_for_any_chunks(tmp_path):
    rng = np.random.default_rng(0)
    ice = ndimage.gaussian_filter(rng.normal(size=(600, 560)), 4) > -0.005
    shapes = [box(r, r + 30, c, c + 30) for r, c in rng.integers(0, 520, (12, 2))]
    old = save_features(tmp_path / "old.gpkg", shapes, rgi_id=list("abcdefghijkl"))
    options = {"heights": rng.normal(3000, 50, ice.shape), "outlines": old, "min_area": 0}
    whole = inventory(tmp_path, "a", ice, **options).glaciers
    with running(chunk=128):
        parts = inventory(tmp_path, "b", ice, **options).glaciers
    pd.testing.assert_frame_equal(
        *(t.drop(columns="dem_source") for t in (whole, parts)), check_exact=True
    )
    assert shapely.is_valid(whole["geometry"]).all()
    assert shapely.area(whole["geometry"]).sum() == 100 * ice.sum()
    for name, shape in zip("abcdefghijkl", shapes, strict=True):
        assert shapely.intersects(
            shapely.get_parts(whole["geometry"][whole["rgi_id"] == name]), shape
        ).all()


def test_areas_are_true_in_degrees(tmp_path):
    profile = {"crs": "EPSG:4326", "transform": Affine(0.001, 0, 15, 0, -0.001, 78)}
    (row,) = inventory(
        tmp_path, "a", disc((99, 99), 50, 50, 30), profile=profile
    ).glaciers.itertuples()
    area = abs(Geod(ellps="WGS84").geometry_area_perimeter(row.geometry)[0])
    assert row.area_km2 == pytest.approx(area / 1e6, rel=1e-4)
    assert row.slope_deg == pytest.approx(np.degrees(np.arctan(2 / 111.6)), abs=0.01)


def test_no_ice_and_no_overwriting(tmp_path):
    assert inventory(tmp_path, "a", np.zeros((20, 20))).glaciers.empty
    with pytest.raises(InputError, match="`overwrite=True`"):
        inventory(tmp_path, "a", np.zeros((20, 20)))
    again = {"dem": tmp_path / "a-dem.tif", "overwrite": True}
    assert make_inventory(tmp_path / "a/classes.tif", tmp_path / "a", **again).glaciers.empty


def test_unnamed_classes_must_be_given(tmp_path, capsys):
    path = str(save(tmp_path / "map.tif", np.repeat(np.uint8([1, 2, 3]), 400).reshape(60, 20)))
    arguments = ["glaciers", "inventory", path, "--dem", path, "-o", str(tmp_path / "out")]
    assert run(arguments) == 1
    assert "--glacier-class" in capsys.readouterr().err
    assert run([*arguments, "--glacier-class", "2", "--debris-class", "3"]) == 0
    assert "1 glaciers, 0.08" in capsys.readouterr().err


def test_an_overlap_goes_to_the_smaller_outline(tmp_path):
    classes = np.zeros((100, 100))
    classes[10:50, 10:90] = ICE
    shapes = [box(10, 50, 10, 30), box(10, 50, 20, 90)]
    old = save_features(tmp_path / "old.gpkg", shapes, rgi_id=["a", "b"])
    table = inventory(tmp_path, "a", classes, outlines=old).glaciers
    assert table["area_km2"].tolist() == table["old_area_km2"].tolist() == [0.08, 0.24]


def test_outlines_beyond_and_across_the_antimeridian(tmp_path):
    x, y = Transformer.from_crs(4326, 32660, always_xy=True).transform(180, 65)
    where = {"crs": "EPSG:32660", "transform": Affine(10, 0, x - 1000, 0, -10, y + 1000)}
    spans = ((179.995, 180), (-180, -179.995), (-179.99, -179.985))
    west, east, beyond = (shapely.box(left, 64.998, right, 65.002) for left, right in spans)
    shapes = [shapely.MultiPolygon([west, east]), beyond]
    old = save_features(tmp_path / "old.gpkg", shapes, crs="EPSG:4326", rgi_id=list("ab"))
    glaciers = inventory(tmp_path, "a", np.ones((200, 200)), profile=where, outlines=old).glaciers
    assert glaciers["old_area_km2"].tolist() == pytest.approx([0.21, 0.105], rel=0.03)


def test_tiles_of_the_dem_and_of_the_outlines(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    heights = (4000 - 2 * np.indices((100, 50))[0]).astype("int16")
    for left, tile in ((0, heights), (50, heights), (100, 0 * heights)):
        save(tmp_path / f"dem{left}.tif", tile, transform=TRANSFORM @ Affine.translation(left, 0))
    for name, left in (("a", 30), ("b", 80)):
        save_features(tmp_path / f"{name}.gpkg", [box(10, 50, left, left + 40)], rgi_id=[name])
    classes = np.zeros((100, 150), "uint8")
    classes[10:50, 30:70] = classes[10:50, 80:120] = 1
    path = save(tmp_path / "map.tif", classes)
    table = make_inventory(path, "out", dem="dem*.tif", outlines="*.gpkg").glaciers
    found = table[["rgi_id", "zmin_m", "dem_share"]].values.tolist()
    assert found == [["a", 3902, 1], ["b", 3902, 0.5]]
    assert table["slope_deg"].tolist() == pytest.approx([11.31] * 2)
