import pytest

from rasterseg.io.band import acquisition_date, band_in_file_name, unique_names


@pytest.mark.parametrize(
    ("name", "band", "date"),
    [
        ("LE71400412000304SGS00_B4.tif", "B4", "2000-10-30"),
        ("LC08_L2SP_140041_20201029_20201106_02_T1_SR_B5.TIF", "B5", "2020-10-29"),
        ("T45RVL_20211015T044731_B8A_20m.jp2", "B8A", "2021-10-15"),
        ("AST_L1T_00410232024175356_20251007153104_VNIR_B03N.tif", "B03N", "2024-10-23"),
        ("https://host/2020-01-01/nir.tif?expires=20300101", "nir", None),
        ("tile_40000000_b.tif", None, None),
    ],
)
def test_file_names(name, band, date):
    assert (band_in_file_name(name), acquisition_date(name, {})) == (band, date)


def test_tags_beat_the_file_name_but_the_time_of_writing_does_not():
    assert acquisition_date("20200101.tif", {"date_acquired": "2019-05-06"}) == "2019-05-06"
    assert acquisition_date("a.tif", {"TIFFTAG_DATETIME": "2019-05-06"}) is None


def test_names_are_unique_and_say_whether_they_are_real():
    names, named = unique_names(["B4", None, "a", "a", "band1", None])
    assert names == ["B4", "band2", "a", "a_2", "band1", "band3"]
    assert named == [True, False, False, False, False, False]
