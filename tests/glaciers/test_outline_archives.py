"""GLIMS keeps every analysis of every date, and RGI comes in versions and in several files."""

import datetime

import numpy as np
import pyogrio
import pytest
import shapely
from rasterio.crs import CRS
from support.input_files import TRANSFORM, UTM, box, save_features

from rasterseg import InputError
from rasterseg.glaciers.outlines import read_outlines
from rasterseg.io.glims import current_outlines, days
from rasterseg.io.vectors import read_features
from rasterseg.raster.grid import Grid

GRID = Grid((100, 100), TRANSFORM, CRS.from_string(UTM))
ICE, ROCK = "glac_bound", "intrnl_rock"
WHOLE = (0, 40, 0, 40)


def glims(path, rows):
    """From rows of an id, a year, an analysis, a line type and a box."""
    ids, years, numbers, kinds, boxes = zip(*rows, strict=True)
    dates = [f"{year}-08-20T00:00:00" for year in years]
    fields = {"glac_id": ids, "src_date": dates, "anlys_id": numbers, "line_type": kinds}
    return save_features(path, [box(*each) for each in boxes], **fields)


def pixels(*files, **options):
    table = read_outlines(GRID, list(files), **options)
    return {row.rgi_id: round(row.geometry.area / 100) for row in table.itertuples()}


CASES = {
    "the latest date": (
        [("A", 2010, 1, ICE, (0, 30, 0, 40)), ("A", 1980, 2, ICE, WHOLE)],
        {"A": 1200},
    ),
    "two analyses of one date, each with its nunatak": (
        [
            ("A", 2000, 10, ICE, (10, 50, 0, 40)),
            ("A", 2000, 10, ROCK, (20, 25, 20, 25)),
            ("A", 2000, 9, ICE, WHOLE),
            ("A", 2000, 9, ROCK, (20, 30, 5, 15)),
        ],
        {"A": 1575},
    ),
    "the parts of a glacier that fell apart": (
        [("A", 2000, 1, ICE, WHOLE), ("A", 2000, 2, ICE, (50, 60, 0, 10))],
        {"A": 1700},
    ),
    "an older outline under another id": (
        [("A", 1970, 5, ICE, WHOLE), ("B", 2010, 1, ICE, (0, 15, 0, 40))],
        {"B": 600},
    ),
    "split in two": (
        [
            ("A", 2000, 1, ICE, WHOLE),
            ("B", 2005, 2, ICE, (0, 35, 0, 15)),
            ("C", 2005, 3, ICE, (0, 35, 25, 40)),
        ],
        {"B": 525, "C": 525},
    ),
    "an older part of a newer whole": (
        [("A", 2000, 1, ICE, (0, 10, 0, 10)), ("B", 2005, 2, ICE, WHOLE)],
        {"B": 1600},
    ),
    "one outlet of an ice cap redrawn": (
        [("A", 2000, 1, ICE, WHOLE), ("B", 2015, 2, ICE, (0, 10, 0, 10))],
        {"A": 1500, "B": 100},
    ),
    "neighbours that overlap a little": (
        [("A", 1850, 1, ICE, WHOLE), ("B", 2015, 2, ICE, (0, 40, 38, 70))],
        {"A": 1520, "B": 1280},
    ),
    "a glacier on a nunatak": (
        [
            ("A", 2000, 1, ICE, (15, 25, 15, 25)),
            ("B", 2010, 2, ICE, WHOLE),
            ("B", 2010, 2, ROCK, (10, 30, 10, 30)),
        ],
        {"A": 100, "B": 1200},
    ),
    "other line types": (
        [
            ("A", 2000, 1, ICE, WHOLE),
            ("A", 2000, 2, ROCK, (10, 20, 10, 20)),
            ("A", 2000, 1, "pro_lake", (40, 50, 0, 10)),
            ("A", 2000, 1, "basin_bound", (0, 90, 0, 90)),
            ("A", 2015, 3, "debris_cov", (30, 40, 0, 40)),
        ],
        {"A": 1500},
    ),
    "a retreat off the map": (
        [
            ("A", 1900, 1, ICE, (-90, 20, 0, 40)),
            ("A", 2000, 2, ICE, (-90, -50, 0, 40)),
            ("B", 2000, 3, ICE, (50, 60, 0, 10)),
        ],
        {"B": 100},
    ),
}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("case", CASES)
def test_which_outlines_stand(tmp_path, case, order):
    rows, expected = CASES[case]
    assert pixels(glims(tmp_path / "glims.shp", rows[::order])) == expected


def test_the_time_of_an_analysis_counts_before_its_number(tmp_path):
    fields = {"glac_id": ["A"] * 2, "src_date": ["2000-08-20"] * 2, "anlys_id": [1, 2]}
    shapes = [box(0, 30, 0, 40), box(*WHOLE)]
    path = save_features(tmp_path / "a.gpkg", shapes, anlys_time=["2018-01", "2006-01"], **fields)
    assert pixels(path) == {"A": 1200}


def test_line_types_can_be_kept_and_other_layers_are_not_touched(tmp_path):
    rows = [("A", year, year, kind, WHOLE) for year in (1990, 2000) for kind in (ICE, "debris_cov")]
    layer = read_features(glims(tmp_path / "glims.gpkg", rows), GRID)
    assert current_outlines(layer).rows.tolist() == [2]
    assert current_outlines(layer, field="line_type").rows.tolist() == [2, 3]
    path = save_features(tmp_path / "a.gpkg", [box(*WHOLE)] * 2, date=["1990", "2000"], id=[1, 1])
    assert current_outlines(layer := read_features(path, GRID)) is layer


@pytest.mark.parametrize("extra", [{}, {"line_type": [ICE] * 4}])
def test_a_label_gives_way_only_to_its_own_class(tmp_path, extra):
    shapes = [box(*WHOLE), box(0, 30, 0, 40), box(0, 10, 0, 10), box(0, 25, 0, 40)]
    fields = {"glac_id": ["A"] * 4, "src_date": ["2000", "2010", "2000", "2020"]}
    path = save_features(
        tmp_path / "a.gpkg", shapes, Cls=["ice", "ice", "debris", "lake"], **fields, **extra
    )
    assert current_outlines(read_features(path, GRID), field="cls").rows.tolist() == [1, 2, 3]


def test_samples_of_one_class_from_several_days_all_stand(tmp_path):
    fields = {"glac_id": ["A"] * 2, "src_date": ["2020-08-01", "2020-08-03"], "cls": ["ice"] * 2}
    path = save_features(tmp_path / "a.gpkg", [box(*WHOLE), box(50, 60, 0, 10)], **fields)
    assert current_outlines(read_features(path, GRID), field="cls").rows.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("01.08.1990", "08-01", "08-01"),
        ("1. 8. 1990 10:30", "08-01", "08-01"),
        ("20/08/1990", "08-20", "08-20"),
        ("8-20-1990", "08-20", "08-20"),
        ("8/1/1990", "01-08", "08-01"),
        ("summer 1990", "01-01", "12-31"),
    ],
)
def test_dates_as_people_write_them(text, first, last):
    found = [str(datetime.date.fromordinal(day)) for day in days(text)]
    assert found == [f"1990-{first}", f"1990-{last}"]


def test_a_date_that_decides_is_read_or_refused(tmp_path):
    def archive(*dates):
        fields = {"glac_id": ["A"] * 2, "src_date": dates, "anlys_id": [2, 1]}
        return save_features(tmp_path / "a.gpkg", [box(*WHOLE), box(0, 30, 0, 40)], **fields)

    assert pixels(archive("01.08.1990", "01.09.2015")) == {"A": 1200}
    assert pixels(archive("-9999999", "20150901")) == {"A": 1200}
    with pytest.raises(InputError, match="unclear date '01.08.90'"):
        pixels(archive("01.08.90", "01.09.15"))


def test_no_name_loses_letters_in_silence(tmp_path, caplog):
    path, columns = tmp_path / "a.shp", [np.array([text], object) for text in ("A", "Hüfifirn")]
    layout = {"crs": UTM, "geometry_type": "Polygon", "encoding": "CP1252"}
    pyogrio.raw.write(path, shapely.to_wkb([box(*WHOLE)]), columns, ["RGIId", "Name"], **layout)
    assert read_outlines(GRID, path)["glac_name"].tolist() == ["Hüfifirn"]
    assert not caplog.text
    path.with_suffix(".cpg").unlink()
    assert pixels(path) == {"A": 1600}
    assert ".cpg" in caplog.text
    with pytest.raises(InputError, match=r"\.cpg"):
        pixels(path, id_field="Name")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [("11", "1", "11-01"), (1, 2, "01-02"), (19.0, 24.0, "19-24"), ("01", "01-02", "01-02")],
)
def test_regions_take_the_form_of_rgi_7(tmp_path, first, second, expected):
    fields = {"RGIId": ["A"], "O1Region": [first], "O2Region": [second]}
    table = read_outlines(GRID, save_features(tmp_path / "rgi.shp", [box(*WHOLE)], **fields))
    assert table[["o1region", "o2region"]].values.tolist() == [[expected[:2], expected]]


def test_several_files_are_one_archive(tmp_path):
    six = save_features(tmp_path / "6.shp", [box(*WHOLE)], RGIId=["old"], BgnDate=["19999999"])
    shapes = [box(0, 35, 0, 40), box(50, 60, 0, 10)]
    seven = save_features(tmp_path / "7.gpkg", shapes, rgi_id=["a", "b"], src_date=["2003"] * 2)
    away = save_features(tmp_path / "away.gpkg", [box(500, 510, 0, 10)], rgi_id=["c"])
    assert pixels(away, six, seven) == {"a": 1400, "b": 100}


@pytest.mark.parametrize("fields", [{}, {"id": [1]}])
def test_files_that_number_their_own_rows_share_no_glacier(tmp_path, fields):
    one = save_features(tmp_path / "a.gpkg", [box(*WHOLE)], **fields)
    two = save_features(tmp_path / "b.gpkg", [box(50, 60, 0, 10)], **fields)
    assert pixels(one, two) == {"ROW-000001": 1600, "ROW-000002": 100}
