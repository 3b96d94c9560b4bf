"""A saved model knows its label files by their content, and no output replaces them."""

import pytest
from support.input_files import save
from support.synthetic_scenes import landscape, squares

import rasterseg
from rasterseg import InputError
from rasterseg.jobs.job import Job
from rasterseg.jobs.plan import run_plan
from rasterseg.jobs.segmentation import Segmentation


@pytest.mark.parametrize("way", ["job", "write"])
def test_they_are_kept_under_any_name(tmp_path, way):
    image, truth = landscape()
    path = save(tmp_path / "image.tif", image)
    scene = rasterseg.open_scene(path)
    labels = save(tmp_path / "labels.tif", squares(truth).astype("u1"))
    rasterseg.save_model(rasterseg.fit(scene, labels), model := tmp_path / "model.json")
    assert "labels.tif" not in model.read_text()
    moved = (tmp_path / "labels.tif").rename(tmp_path / "moved.tif")

    def map_to(output):
        if way == "job":
            run_plan(Segmentation(Job.of(path, model=model), {"labels": output}), True)
        else:
            result = rasterseg.segment(scene, rasterseg.load_model(model))
            rasterseg.write(result.labels, output, overwrite=True)

    with pytest.raises(InputError, match="labels that trained the model"):
        map_to(moved)
    for _ in range(2):
        map_to(tmp_path / "labels.tif")
