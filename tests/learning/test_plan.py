"""Real runs make the passes that were planned for them."""

import pytest
from support.synthetic_scenes import landscape, mapped, scene_of, squares

import rasterseg
from rasterseg.learning import expectation
from rasterseg.learning.learn import plan_learning
from rasterseg.learning.shading.start import plan_new_scene
from rasterseg.mapping import fingerprint
from rasterseg.options import Options
from rasterseg.sampling import sample


@pytest.fixture
def titles(monkeypatch):
    """Of the passes made. No scene counts as small enough to be held in the sample."""
    seen, stream = [], expectation.stream

    def recording(*arguments, title, **keywords):
        seen.append(title)
        return stream(*arguments, title=title, **keywords)

    monkeypatch.setattr(expectation, "stream", recording)
    monkeypatch.setattr(fingerprint, "stream", recording)
    monkeypatch.setattr(sample, "_WHOLE_SCENE", 0)
    return seen


def assert_within(titles, passes):
    counts = [sum(title.startswith(planned.title) for title in titles) for planned in passes]
    assert sum(counts) == len(titles), titles
    for count, planned in zip(counts, passes, strict=True):
        assert planned.least <= count <= planned.most, planned


@pytest.mark.parametrize(
    ("labelled", "shading", "options"),
    [
        (True, 0, {}),
        (True, 60, {}),
        (True, 0, {"shading": "none"}),
        (True, 0, {"shading": "none", "fit_on": "all"}),
        (True, 0, {"distribution": "histogram", "fit_on": "all", "em_rounds": 2}),
        (True, 60, {"shading": "shared", "distribution": "histogram", "shading_step": 32}),
        (True, 60, {"shading": "shared", "distribution": "committee"}),
        (False, 0, {}),
        (False, 0, {"fit_on": "all"}),
        (False, 60, {"shading": "shared"}),
        (False, 60, {"shading": "shared", "shading_estimate": "mean", "shading_step": 32}),
    ],
)
def test_learning_and_a_new_scene_stay_within_their_plans(titles, labelled, shading, options):
    image, truth = landscape((96, 600), shading=shading)
    given = {"labels": squares(truth, 20)} if labelled else {"classes": 3}
    model = rasterseg.fit(scene_of(image), **given, **options).shading_model
    assert_within(titles, plan_learning(Options(**options), labelled))
    assert (model is not None) == (shading > 0)
    if model is not None:
        titles.clear()
        mapped(landscape((96, 128), seed=1, shading=shading)[0], model)
        assert_within(titles, plan_new_scene(model.shading))


def test_no_pass_is_planned_where_the_sample_is_enough():
    assert plan_learning(Options(shading="none"), labelled=True) == []
    assert plan_learning(Options(), labelled=False) == []
