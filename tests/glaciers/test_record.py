"""inventory.json, and its versions."""

import json

import pytest

from rasterseg import InputError
from rasterseg.glaciers import folder

CLASSES = {"glacier": (1,), "debris": (2,), "lake": (), "cloud": (255,)}
RECORD = folder.InventoryRecord("2020-09-01", CLASSES, 0.02, ("a",), 0.9)
VERSION_1 = {
    "date": "2020-09-01",
    "classes": {"glacier": [1], "debris": [2], "lake": [], "cloud": [255]},
    "min_area_km2": 0.02,
    "model": ["a"],
    "held_out_accuracy": 0.9,
}


def read(path, content):
    for name in folder.COMPARED_FILES:
        (path / name).write_text(json.dumps(content))
    return folder.read_record(path)


def test_the_format_is_version_1_with_or_without_its_number(tmp_path):
    folder.write_record(RECORD, tmp_path / "written.json")
    written = json.loads((tmp_path / "written.json").read_text())
    assert written == VERSION_1 | {"map_sha256": None, "version": 1}
    assert read(tmp_path, written) == read(tmp_path, VERSION_1) == RECORD


def test_only_older_versions_are_migrated(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "_MIGRATIONS", (lambda fields: fields | {"date": None},))
    assert read(tmp_path, VERSION_1).date is None
    assert read(tmp_path, VERSION_1 | {"version": 2}) == RECORD


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        ({"version": 2, "date": []}, "upgrade rasterseg to read it"),
        (VERSION_1 | {"version": 0}, "make it again"),
        (VERSION_1 | {"classes": {"snow": [1]}}, "make it again"),
        ([], "make it again"),
    ],
)
def test_a_newer_or_damaged_record_is_refused(tmp_path, content, remedy):
    with pytest.raises(InputError) as caught:
        read(tmp_path, content)
    assert (caught.value.source, caught.value.remedy) == (str(tmp_path / folder.RECORD), remedy)


def test_an_unreadable_folder_is_not_taken_for_an_empty_one(tmp_path):
    with pytest.raises(InputError, match=r"has no classes\.tif"):
        folder.read_record(tmp_path)
    (loop := tmp_path / "loop").symlink_to(loop)  # Permissions would not stop the superuser.
    with pytest.raises(InputError, match="cannot be read"):
        folder.read_record(loop)
