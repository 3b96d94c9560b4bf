"""The tuner's candidates as docs/model.md lists them, and its decisions on made-up scores."""

import logging
from dataclasses import replace

import numpy as np
import pytest
from support.synthetic_scenes import landscape, scene_of

import rasterseg
from rasterseg.classifiers.candidates import Hyperparameters, Progress
from rasterseg.classifiers.families import family_of
from rasterseg.model.inference import Inference
from rasterseg.options import Options
from rasterseg.tuning.search import Trial, best_classifier, best_level, best_prior
from rasterseg.tuning.smoothing import SmoothingPlan
from rasterseg.tuning.validation import CrossFit, Score, SearchPoint

SIMPLEST = Hyperparameters.simplest(Options())
SCARCE, PLENTY = (130,) * 4, (5000,) * 4


def progress(sizes=PLENTY, smooth=(False,) * 3, dense=False, **given):
    options = Options(**given)
    return Progress(options, Hyperparameters.simplest(options), sizes, smooth, dense=dense)


def trial(chosen=SIMPLEST, brier=0.2, error=0.1, fit=0.0, prior_weight=0.5, blocks=100):
    score = Score(error, brier, 1.0, np.full(blocks, error / blocks))
    return Trial(SearchPoint(chosen, prior_weight, Inference()), CrossFit([], None, fit), score)


def listed(at, **fits):
    """Each candidate's first change and factor, if none is ever accepted."""
    at = replace(at, log_likelihoods={"start": 0.0} | fits)
    return [
        (*next(iter(changes.items())), factor)
        for stage in family_of(at.options).stages
        for changes, factor in stage(at)
    ]


def chosen(at, outcome):
    return best_classifier(trial(at.best), at, outcome).settings.hyperparameters


def test_scarce_labels_with_a_smooth_band_get_every_candidate():
    assert listed(progress(SCARCE, (False, False, True)), components=0.2) == [
        ("shrinkage", 0.4, 0.95),
        ("shrinkage", 0.95, 0.95),
        ("ridge", 0.003, 0.95),
        ("ridge", 0.03, 0.95),
        ("slack", (0, 0, 1), 0.8),
        ("slack", (0, 0, 10), 0.8),
        ("distribution", "student", 0.92),
        ("components", 6, 0.85),
        ("components", 24, 1.05),
    ]


@pytest.mark.parametrize(
    ("at", "values"),
    [
        (progress(), ["student", 6]),
        (progress(smooth=(False, True, True), dense=True), ["student", 6]),
        (progress((100, 100), shrinkage=0.1), ["student"]),
        (progress(distribution="gaussian"), [6]),
        (progress(SCARCE, ridge=0.1, components=2), [0.4, 0.95, "student"]),
        (progress(SCARCE, distribution="zero-mean"), [0.4, 0.95, 0.003, 0.03]),
        (progress(SCARCE, distribution="histogram"), [0.3, 2.0]),
        (progress(distribution="histogram", blur=0.0), []),
        (progress(SCARCE, distribution="committee"), []),
    ],
)
def test_candidates_follow_the_labels_and_leave_the_users_choices_alone(at, values):
    assert [value for _, value, _ in listed(at)] == values


def test_many_components_are_tried_only_if_a_few_fit_clearly_better_than_one():
    assert len(listed(progress(), components=0.16)) == 3
    assert len(listed(progress(), components=0.14)) == 2
    assert len(listed(progress(), components=0.3, distribution=0.2)) == 2


def test_each_stage_builds_on_the_best_so_far():
    def outcome(tried):
        gains = [tried.shrinkage == 0.4, tried.ridge == 0.03, tried.components == 6]
        return trial(tried, 0.2 * 0.5 ** sum(gains))

    assert chosen(progress(SCARCE), outcome) == Hyperparameters("student", 6, 0.4, 0.03)


@pytest.mark.parametrize(("ratio", "expected"), [(0.91, "student"), (0.93, "gaussian")])
def test_a_candidate_must_gain_its_threshold(ratio, expected):
    best = chosen(progress(components=1), lambda tried: trial(tried, 0.2 * ratio))
    assert best.distribution == expected


@pytest.mark.parametrize(
    ("dense", "brier", "error", "components"),
    [(False, 0.205, 0.1, 24), (False, 0.22, 0.1, 1), (True, 0.3, 0.12, 24), (True, 0.3, 0.13, 1)],
)
def test_many_components_need_only_not_fail(dense, brier, error, components):
    def outcome(tried):
        if tried.components == 24:
            return trial(tried, brier, error)
        return trial(tried, fit=1.0 if tried.components > 1 else 0.0)

    assert chosen(progress(dense=dense), outcome).components == components


def test_nothing_is_tried_if_the_simplest_is_good_enough():
    first = trial(brier=0.001)
    assert best_classifier(first, progress(), pytest.fail) is first


def test_a_gain_in_a_few_blocks_is_put_down_to_chance():
    assert trial(error=0.05, blocks=5).score.beats(trial(blocks=5).score)
    assert not trial(error=0.05, blocks=3).score.beats(trial(blocks=3).score)


@pytest.mark.parametrize(
    ("first", "dense", "errors", "expected"),
    [
        (0.5, True, (0.2, 0.1, 0.09), 1.0),
        (0.5, True, (0.2, 0.1, 0.099), 0.5),
        (0.5, True, (0.103, 0.1, 0.2), 0.5),
        (0.5, False, (0.103, 0.1, 0.2), 0.0),
        (0.5, True, (0.099, 0.1, 0.2), 0.0),
        (1.0, True, (0.099, 0.2, 0.1), 1.0),
    ],
)
def test_unequal_priors_must_be_clearly_better(first, dense, errors, expected):
    def outcome(weight):
        return trial(error=errors[int(2 * weight)], prior_weight=weight)

    assert best_prior(outcome(first), dense, outcome).settings.prior_weight == expected


@pytest.mark.parametrize(
    ("allowed", "penalty", "expected"),
    [(range(7), 0.0, 4), (range(7), 0.02, 3), (range(7), 0.05, 2), (range(2, 4), 0.0, 3)],
)
def test_smoothing_descends_while_each_step_saves_its_penalty(allowed, penalty, expected):
    # Level 5 is better than 4 by less than 1 % of the loss, and hides level 6.
    errors = [0.4, 0.3, 0.2, 0.15, 0.13, 0.1295, 0.0]
    trials = [trial(error=error) for error in errors]
    plan = SmoothingPlan(list(range(7)), allowed, 2, penalty, True, 0.5)
    assert best_level(trials[2], plan, trials.__getitem__) is trials[expected]


def test_every_trial_is_logged_with_its_score(caplog):
    image, truth = landscape((96, 96), noise=40)
    with caplog.at_level(logging.DEBUG, "rasterseg.tuning.search"):
        rasterseg.fit(scene_of(image), truth, shading="none")
    assert any("'student'" in line and "Brier score 0." in line for line in caplog.messages)
