"""Slips in what is given to `fit` are named."""

import numpy as np
import pytest
from support.synthetic_scenes import accuracy, landscape, scene_of, squares

import rasterseg

IMAGE, TRUTH = landscape((64, 80))


@pytest.mark.parametrize("shape", [(64, 80), (900, 900)])
@pytest.mark.parametrize("labelled", [True, False])
def test_an_empty_image_is_blamed_and_not_its_labels(shape, labelled):
    scene = scene_of(np.full((2, *shape), np.nan, "f4")).assign_attrs(sources=["empty.tif"])
    given = {"labels": np.resize(TRUTH, shape)} if labelled else {"classes": 3}
    with pytest.raises(rasterseg.InputError, match=r"empty.tif: has no observed pixels"):
        rasterseg.fit(scene, **given)


def test_a_class_that_the_map_all_but_lacks_is_named(caplog):
    image, truth = landscape()
    rasterseg.fit(scene_of(image), truth * (np.indices(truth.shape).sum(0) % 40 == 0))
    assert not caplog.text
    labels = np.zeros_like(truth)
    labels[::6, ::6] = truth[::6, ::6]
    labels[::18, ::24] = 7  # It looks like any other.
    rasterseg.fit(scene_of(image), labels, prior_weight=1)
    assert "all but lacks 7;" in caplog.text


@pytest.mark.parametrize("step", [1000, 10**9, 10**30])
@pytest.mark.parametrize("options", [{}, {"shading_prior": "bounded", "em_rounds": 1}])
def test_a_shading_step_beyond_the_scene(step, options, caplog):
    options = options | {"shading": "shared", "shading_step": step}
    assert accuracy(IMAGE, squares(TRUTH), TRUTH, **options) > 0.95
    assert "is in pixels, and the scene is only 80 across" in caplog.text
