"""The order of learning."""

from support.synthetic_scenes import landscape, scene_of

import rasterseg


def test_shading_is_found_when_one_scene_has_no_labels():
    (first, truth), (second, _) = (landscape((96, 600), seed, shading=60) for seed in (0, 1))
    model = rasterseg.fit([scene_of(first), scene_of(second)], [truth, None])
    assert model.report.choices["shading"] == "shared"
    assert all(model.scenes.values()) and len(model.scenes) == 2
