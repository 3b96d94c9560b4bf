import numpy as np
import pytest
from affine import Affine
from pyproj import Transformer
from support.glacier_maps import CLOUD, disc, inventory
from support.input_files import NORTH, UTM, WEST, box, save_features

from rasterseg import InputError
from rasterseg.glaciers import measure_change

SHAPE = (200, 200)


def glacier(radius):
    return disc(SHAPE, 100, 100, radius).astype(int)


def test_retreat_under_a_cloud(tmp_path):
    later = glacier(50)
    later[:100, :100] = CLOUD
    inventory(tmp_path, "a", glacier(60), date="2000-09-01")
    inventory(tmp_path, "b", later, date="2020-09-01")
    moved = (tmp_path / "b").rename(tmp_path / "moved")
    result = measure_change([moved, tmp_path / "a"], tmp_path / "out")
    (row,) = result.glaciers.itertuples()
    truth = 0.75 * np.pi * (0.5**2 - 0.6**2)
    assert abs(row.change_km2 - truth) < row.change_err_km2 < 0.15 * abs(truth)
    assert row.rate_pct_yr == pytest.approx(100 * (25 / 36 - 1) / 20, rel=0.01)
    assert row.observed_share == pytest.approx(0.75) and row.cut_by_cloud
    assert set(result.changes["change"]) == {"stable", "lost", "hidden"}
    with pytest.raises(InputError, match="`min_observed`"):
        measure_change([moved, tmp_path / "a"], tmp_path / "strict", min_observed=0.9)


def test_a_glacier_counts_once_over_tiles_and_crss(tmp_path):
    x, y = Transformer.from_crs(UTM, "EPSG:32632").transform(WEST + 1000, NORTH - 1000)
    other = {"crs": "EPSG:32632", "transform": Affine(10, 0, x - 1000, 0, -10, y + 1000)}
    east = {"transform": Affine(10, 0, WEST + 900, 0, -10, NORTH)}
    inventory(tmp_path, "a", glacier(60), date="2000-09-01")
    inventory(tmp_path, "b", glacier(55), date="2010-09-01", profile=other)
    inventory(tmp_path, "c", glacier(50)[:, :110], date="2020-09-01")
    inventory(tmp_path, "d", glacier(50)[:, 90:], date="2020-09-01", profile=east)
    inventory(tmp_path, "e", np.full(SHAPE, CLOUD), date="2024-09-01")
    result = measure_change([tmp_path / name for name in "abcde"], tmp_path / "out")
    (row,) = result.glaciers.itertuples()
    assert (row.date_first, row.date_last) == ("2000-09-01", "2020-09-01")
    assert row.change_km2 == pytest.approx(np.pi * (0.5**2 - 0.6**2), rel=0.01)
    assert len(result.intervals) == 2
    assert result.intervals["change_km2"].sum() == pytest.approx(row.change_km2, rel=0.001)


def test_outlines_with_partial_later_and_missing_dates(tmp_path):
    classes = np.zeros(SHAPE)
    classes[10:40, 10:130] = 1
    shapes = [box(10, 50, left, left + 40) for left in (10, 50, 90)] + [box(100, 120, 10, 30)]
    dates = ["20009999", "20200701", "-9999999", "20000701"]
    old = save_features(tmp_path / "old.gpkg", shapes, RGIId=list("abcd"), BgnDate=dates)
    inventory(tmp_path, "a", classes, date="2010-07-01", outlines=old)
    table = measure_change(tmp_path / "a", tmp_path / "out", outlines=old).glaciers
    assert table["change_km2"].tolist() == pytest.approx([-0.04, 0.04, np.nan, -0.04], nan_ok=True)
    assert table["years"].dropna().tolist() == pytest.approx([10] * 3, abs=0.01)
    assert table["status"][2] == "no second date"
    classes[30:40] = 0
    inventory(tmp_path, "b", classes, date="2015-07-01")
    table = measure_change([tmp_path / "a", tmp_path / "b"], tmp_path / "maps").glaciers
    assert table["rgi_id"].tolist() == list("abc")
    assert table["change_km2"].tolist() == pytest.approx([-0.04] * 3)


def test_the_total_rate_is_the_total_change_over_the_mean_period(tmp_path):
    classes = np.zeros(SHAPE)
    classes[10:40, 10:50] = classes[10:55, 90:130] = 1
    shapes, dates = [box(10, 50, 10, 50), box(10, 50, 90, 130)], ["1991-07-01", "2009-07-01"]
    old = save_features(tmp_path / "old.gpkg", shapes, rgi_id=list("ab"), src_date=dates)
    inventory(tmp_path, "a", classes, date="2010-07-01")
    total = measure_change(tmp_path / "a", tmp_path / "out", outlines=old).totals.iloc[0]
    numbers = total[["change_km2", "years", "rate_pct_yr"]].tolist()
    assert numbers == pytest.approx([-0.02, 10, -0.625], rel=0.001)


def test_change_without_dates_is_refused(tmp_path, caplog):
    inventory(tmp_path, "a", glacier(60), date="2000-09-01")
    inventory(tmp_path, "b", glacier(50))
    with pytest.raises(InputError, match="`date`"):
        measure_change([tmp_path / "a", tmp_path / "b"], tmp_path / "out")
    with pytest.raises(InputError, match="two dates"):
        measure_change(tmp_path / "a", tmp_path / "out", outline_date="1990")
    assert "no effect" in caplog.text
    assert not (tmp_path / "out").exists()
