"""A scene's shading is used again for that very scene, and for no other."""

import numpy as np
import pytest
from support.synthetic_scenes import landscape, scene_of, squares

import rasterseg
from rasterseg.learning import recall
from rasterseg.mapping import fingerprint

IMAGE, TRUTH = landscape((300, 330), shading=20)
LABELS = squares(TRUTH)
BETWEEN_WINDOWS = np.s_[0, 90, 90]


@pytest.fixture(scope="module")
def model():
    return rasterseg.fit(scene_of(IMAGE), LABELS, shading="shared", shading_step=16)


def shading(image, model):
    return rasterseg.segment(scene_of(image), model, outputs=["shading"]).shading.values


def test_one_changed_pixel_makes_another_scene(model, monkeypatch):
    estimated, own = [], next(iter(model.scenes.values()))
    monkeypatch.setattr(recall, "shading_of_new_scene", lambda *_: estimated.append(1) or own)
    with rasterseg.running(chunk=128):
        shading(IMAGE.astype(float), model)
    assert not estimated
    changed = IMAGE.copy()
    changed[BETWEEN_WINDOWS] += 0.01
    shading(changed, model)
    assert estimated


def test_only_a_reopened_scene_with_shading_is_read_whole(model, monkeypatch):
    monkeypatch.setattr(fingerprint, "stream", None)
    shading(IMAGE, model)
    plain = rasterseg.fit(scene_of(IMAGE), LABELS, shading="none")
    rasterseg.segment(scene_of(IMAGE.astype(float)), plain)


def test_shading_of_format_1_is_found_without_its_fingerprint(model):
    (lattice,) = model.scenes.values()
    old = model.replace(scenes={"0" * 32: lattice}, known={})
    np.testing.assert_array_equal(shading(IMAGE, old), shading(IMAGE, model))
    other = landscape((300, 330), seed=1, shading=20)[0]
    np.testing.assert_array_equal(shading(other, old), shading(other, model))
