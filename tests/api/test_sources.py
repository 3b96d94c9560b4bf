"""A result knows every file that it depends on, so that none is written over."""

from pathlib import Path

import pytest
from support.input_files import save
from support.synthetic_scenes import landscape, squares

import rasterseg
from rasterseg import InputError

IMAGE, TRUTH = landscape((64, 80))


@pytest.fixture
def scene(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "train.tif", "pins.tif":
        save(name, squares(TRUTH))
    save("extent.tif", TRUTH)
    for name in "pairs.csv", "loss.csv":
        Path(name).write_text(",2\n1,0.5\n")
    return rasterseg.open_scene(save("image.tif", IMAGE))


def names(raster):
    return {Path(source).name for source in raster.sources}


@pytest.mark.parametrize("form", ["path", "map", "labels"])
def test_the_training_labels_are_never_replaced(form, scene, tmp_path, monkeypatch):
    labels = "train.tif" if form == "path" else rasterseg.open_map("train.tif")
    model = rasterseg.fit(
        scene, rasterseg.open_labels(labels, scene) if form == "labels" else labels
    )
    monkeypatch.chdir(tmp_path.parent)
    result = rasterseg.segment(scene, model)
    with pytest.raises(InputError, match="is an input"):
        rasterseg.write(result.confidence, tmp_path / "train.tif", overwrite=True)
    with pytest.raises(InputError, match="is an input"):
        rasterseg.save_model(model, tmp_path / "train.tif", overwrite=True)


def test_every_file_is_listed_and_no_path_is_saved(scene, tmp_path):
    model = rasterseg.fit(scene, "train.tif", pairwise="pairs.csv", label_extent="extent.tif")
    taught = {"image.tif", "train.tif", "pairs.csv", "extent.tif"}
    assert names(rasterseg.segment(scene, model).labels) == taught
    rasterseg.save_model(model, "model.json")
    assert not any(word in Path("model.json").read_text() for word in (".tif", tmp_path.name))
    loaded = rasterseg.load_model("model.json")
    result = rasterseg.segment(scene, loaded, pin_labels="pins.tif", loss="loss.csv")
    assert names(result.labels) == {"image.tif", "model.json", "pins.tif", "loss.csv"}
    rasterseg.save_model(loaded, "model.json", overwrite=True)  # as when upgrading its format
