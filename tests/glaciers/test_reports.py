"""The reports, and a new product, on boxes whose figures are known. A pixel is 0.0001 km²."""

import numpy as np
import pyogrio
import pytest
from support.glacier_maps import DEBRIS, ICE, LAKE, inventory
from support.input_files import box, save, save_features
from support.reports import Report

from rasterseg.glaciers import measure_change
from rasterseg.glaciers.inventory import products, report
from rasterseg.glaciers.inventory.survey import InventoryProduct
from rasterseg.report.page import Section
from rasterseg.zonal.statistics import Mean


def boxes(front):
    classes = np.zeros((100, 100))
    classes[10:front, 10:50] = classes[10:30, 60:80] = ICE
    classes[10:20, 10:50], classes[80:90, 10:40] = DEBRIS, LAKE
    return classes


def test_the_report_of_an_inventory(tmp_path):
    shapes = [box(10, 70, 10, 50), box(60, 80, 60, 80)]
    old = save_features(tmp_path / "old.gpkg", shapes, rgi_id=["a", "gone"], name=["Alpha", ""])
    confidence = save(tmp_path / "confidence.tif", np.full((100, 100), 0.75, "float32"))
    options = {"confidence": confidence, "model": ["A forest"], "held_out_accuracy": 0.9}
    inventory(tmp_path, "map", boxes(60), outlines=old, date="2020-09-01", **options)
    page = Report(tmp_path / "map")
    assert page.title == "Glacier inventory, 2020-09-01"
    assert {name: value for name, (value, _) in page.figures.items()} == {
        "Glacier area": "0.24 km²",
        "Glaciers": "2",
        "Against old outlines": "-0.08 km²",
        "Vanished": "1",
        "Debris cover": "0.04 km²",
        "Lakes": "1",
        "Held-out accuracy": "90.0 %",
    }
    row = {"Glacier": "a", "Name": "Alpha", "Area km²": 0.2, "Change km²": -0.04, "Debris": 0.2}
    row |= {"Lowest m": 3882, "Highest m": 3980, "Observed": 1, "Confidence": 0.75}
    assert page.table.loc[0, list(row)].to_dict() == row
    assert page.table["Flags"].tolist() == ["", "new"]
    assert page.charts == {
        "Hypsometry": {"3,950 m": "0.10", "3,900 m": "0.11", "3,850 m": "0.04"},
        "Area by size": {"0 to 0.1 (1)": "0.04", "0.1 to 0.5 (1)": "0.20"},
    }
    assert (page.notes["Map"], page.notes["Old outlines"]) == ("map.tif", "old.gpkg")
    assert "A forest" in page.notes["Model"]
    assert len(page.paths["Old outlines"]) == len(page.paths["Outlines"]) == 2
    assert set(page.paths["Outlines"][0].strip("MZ").split()) == {"800", "4000", "4800"}
    assert list(page.pictures) == ["Relief", "Classes", "Confidence"]
    assert np.array_equal(page.pictures["Classes"][..., 3] > 0, boxes(60) > 0)


def test_the_report_of_change(tmp_path):
    inventory(tmp_path, "a", boxes(70), date="2000-09-01")
    inventory(tmp_path, "b", boxes(56), date="2020-09-01")
    measure_change([tmp_path / "a", tmp_path / "b"], tmp_path / "out")
    page = Report(tmp_path / "out")
    assert page.title == "Glacier change, 2000-09-01 to 2020-09-01"
    assert {name: value for name, (value, _) in page.figures.items()} == {
        "Change of area": "-0.06 km²",
        "Rate": "-1.00 % a year",
        "Area compared": "0.28 km²",
        "Glaciers compared": "2",
    }
    rows = page.table[["First km²", "Last km²", "Change km²"]].values.tolist()
    assert sorted(rows) == [[0.04, 0.04, 0], [0.24, 0.184, -0.056]]
    assert page.charts == {
        "Rate by size": {"0 to 0.1": "0.00", "0.1 to 0.5": "-1.17"},
        "Rate by period": {"2000 to 2020": "-1.00"},
    }
    counts = {title: len(paths) for title, paths in page.paths.items()}
    assert counts == {"Scenes": 2, "Stable": 2, "Lost": 1, "Glaciers": 2}


def test_a_product_needs_only_its_entry(tmp_path, monkeypatch):
    def request(survey):
        return {}, {"high": Mean(lambda pixels: pixels.read("dem") > 3941)}

    def measure(survey, statistics):
        high = survey.glaciers[["geometry"]].assign(high_share=statistics["high"])
        return {"glaciers": high[["high_share"]], "high": high}

    section = Section(columns={"high_share": ("High", 2)})
    table = (
        *products.PRODUCTS,
        InventoryProduct("high", request, measure, section=lambda *_: section),
    )
    for module in (products, report):
        monkeypatch.setattr(module, "PRODUCTS", table)
    result = inventory(tmp_path, "a", boxes(60))
    for shares in (result.glaciers["high_share"], Report(tmp_path / "a").table["High"]):
        assert shares.tolist() == pytest.approx([0.4, 1])
    assert len(result.high) == pyogrio.read_info(tmp_path / "a/outlines.gpkg", "high")["features"]
