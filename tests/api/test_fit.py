import dataclasses

import numpy as np
import pytest
from support.synthetic_scenes import (
    MEANS,
    accuracy,
    landscape,
    mapped,
    matched_accuracy,
    scene_of,
    squares,
)

import rasterseg
from rasterseg import InputError
from rasterseg.model.file import encode_model

IMAGE, TRUTH = landscape()
LABELS = squares(TRUTH)


@pytest.mark.parametrize("distribution", [None, "gaussian", "student", "histogram"])
@pytest.mark.parametrize("method", ["bp", "diffusion", "bp+diffusion", "gibbs"])
def test_context_beats_single_pixels(distribution, method):
    assert accuracy(IMAGE, LABELS, TRUTH, distribution=distribution, method="none") < 0.86
    assert accuracy(IMAGE, LABELS, TRUTH, distribution=distribution, method=method) > 0.95


def test_is_repeatable_and_seeded():
    def fitted(seed):
        return rasterseg.fit(scene_of(IMAGE), TRUTH, components=3, seed=seed)

    assert encode_model(fitted(1)) == encode_model(fitted(1))
    assert (fitted(1).q.means != fitted(2).q.means).any()


@pytest.mark.parametrize("distribution", ["gaussian", "histogram"])
def test_finds_classes_without_labels(distribution):
    model = rasterseg.fit(scene_of(IMAGE), classes=3, distribution=distribution)
    assert matched_accuracy(mapped(IMAGE, model), TRUTH) > 0.97


def test_zero_mean_gaussians_tell_classes_apart_by_variance():
    image = np.random.default_rng(0).standard_normal((2, *TRUTH.shape)) * 3.0**TRUTH
    assert accuracy(image.astype("f4"), LABELS, TRUTH, distribution="zero-mean") > 0.95


def test_shading_is_found_where_it_exists_and_only_there():
    image, truth = landscape((384, 384), shading=45)
    labels = squares(truth, 30)
    model = rasterseg.fit(scene_of(image), labels)
    assert model.report.choices["shading"] == "shared"
    assert (mapped(image, model) == truth).mean() > 0.97
    assert accuracy(image, labels, truth, shading="none") < 0.8
    for method in ("bp", "none"):
        assert rasterseg.fit(scene_of(IMAGE), TRUTH, method=method).shading is None

    other, other_truth = landscape((300, 340), seed=5, shading=45)
    assert (mapped(other, model) == other_truth).mean() > 0.97


def test_weak_shading_does_not_swallow_large_regions():
    y, x = np.indices((256, 256))
    truth = np.where(x > 90, 1, 2).astype("u1")
    image = 100.0 * truth + 0.05 * y + np.random.default_rng(0).normal(0, 10, (1, 256, 256))
    assert accuracy(image.astype("f4"), squares(truth, 3), truth, shading="shared") > 0.999


@pytest.mark.parametrize("layout", ["disc", "side by side"])
def test_fields_per_segment_separate_regions_with_one_histogram(layout):
    y, x = np.indices((192, 192)) / 192
    inside = np.hypot(y - 0.5, x - 0.5) < 0.33 if layout == "disc" else x >= 0.5
    ramp = np.where(inside, 1 - x, x) if layout == "disc" else 2 * x % 1
    image = (150 * ramp + np.random.default_rng(0).normal(0, 10, (1, 192, 192))).astype("f4")
    truth = inside.astype("u1") + 1

    def found(shading):
        return matched_accuracy(
            mapped(image, rasterseg.fit(scene_of(image), classes=2, shading=shading)), truth
        )

    assert found("segment") > 0.98
    assert found("none") < 0.7
    assert accuracy(image, squares(truth, 4), truth, shading="segment") > 0.99


def test_segments_per_class_follow_a_class_of_two_materials():
    means = np.array([[60.0, 60], [140, 140], [100, 100]])
    image, kinds = landscape(means=means, noise=12)
    truth = np.where(kinds == 3, 2, 1).astype("u1")
    labels = np.where(squares(kinds) > 0, truth, 0)
    model = rasterseg.fit(scene_of(image), labels, segments={1: 2}, components=1)
    centres = model.q.means[:, 0] * model.bands[0].scale + model.bands[0].centre
    np.testing.assert_allclose(centres, [60, 140, 100], atol=3)  # 200 pixels each
    assert (mapped(image, model) == truth).mean() > 0.99


def test_a_label_may_permit_several_classes():
    """The third class is never labelled alone: only as "second or third"."""
    opened = rasterseg.open_labels(LABELS, scene_of(IMAGE))
    vague = (LABELS == 3) | ((LABELS == 2) & (np.indices(LABELS.shape)[1] > 100))
    codes = np.where(vague, 4, LABELS)
    sets = rasterseg.open_labels(np.where(codes == 4, 3, codes).astype("u1"), scene_of(IMAGE))
    labels = dataclasses.replace(
        opened,
        permits=np.vstack([opened.permits, [False, True, True]]),
        codes=sets.codes + (sets.codes == 3),
        counts=np.insert(sets.counts, 3, 0, axis=2),
    )
    assert accuracy(IMAGE, labels, TRUTH) > 0.97


def test_one_model_from_scenes_that_each_lack_a_class():
    other, other_truth = landscape(seed=3)
    labels = [np.where(LABELS == 3, 0, LABELS), np.where(other_truth == 1, 0, squares(other_truth))]
    model = rasterseg.fit([scene_of(IMAGE), scene_of(other)], labels)
    assert [entry.value for entry in model.classes] == [1, 2, 3]
    assert (mapped(other, model) == other_truth).mean() > 0.97


class TestHardTrainingSets:
    @pytest.mark.parametrize("count", [20, 3])
    def test_points_only(self, count):
        assert accuracy(IMAGE, squares(TRUTH, count, side=1), TRUTH) > 0.95

    def test_points_far_apart_in_a_large_scene(self, monkeypatch):
        monkeypatch.setattr("rasterseg.sampling.sample._WHOLE_SCENE", 0)
        image, truth = np.tile(IMAGE, (1, 6, 6)), np.tile(TRUTH, (6, 6))
        model = rasterseg.fit(scene_of(image), squares(truth, 15, side=1))
        assert list(model.report.usable.values()) == [15, 15, 15]
        assert (mapped(IMAGE, model) == TRUTH).mean() > 0.96

    def test_200_correlated_bands_from_20_pixels_a_class(self):
        rng = np.random.default_rng(0)
        image, truth = landscape((96, 96))
        spectra = np.tensordot(np.cumsum(rng.standard_normal((200, 3)), 0) / 10, image, 1)
        spectra += rng.normal(0, 5, spectra.shape)
        assert accuracy(spectra.astype("f4"), squares(truth, 20, side=1), truth) > 0.94

    def test_constant_saturated_and_repeated_bands(self):
        image = np.stack(
            [*IMAGE.clip(0, 135), IMAGE[0] * 0 + 7, IMAGE[0] * 0, IMAGE[0].clip(0, 135)]
        )
        assert accuracy(image, LABELS, TRUTH) > 0.96

    def test_units_do_not_matter(self):
        scaled = (
            IMAGE * np.array([1e-4, 40, 1], "f4")[:, None, None]
            + np.float32([0, 5000, 0])[:, None, None]
        )
        maps = [mapped(image, rasterseg.fit(scene_of(image), LABELS)) for image in (IMAGE, scaled)]
        assert (maps[0] == maps[1]).mean() > 0.9999  # float32 rounding of the input

    @pytest.mark.parametrize("labels", [LABELS, TRUTH], ids=["sparse", "dense"])
    def test_5_per_cent_wrong_labels(self, labels):
        wrong = (np.random.default_rng(0).random(labels.shape) < 0.05) & (labels > 0)
        assert accuracy(IMAGE, np.where(wrong, labels % 3 + 1, labels), TRUTH) > 0.97


def test_labels_in_interiors_do_not_erase_small_objects():
    truth = np.ones((200, 200), np.uint8)
    truth[:, 140:] = 2
    labels = squares(truth, 6, side=9)
    small = np.zeros(truth.shape, bool)
    for y, x in np.ndindex(8, 5):
        small[12 + 22 * y : 15 + 22 * y, 12 + 22 * x : 15 + 22 * x] = True
    small &= labels == 0
    truth[small] = 2
    noise = np.random.default_rng(0).normal(0, 12, (3, 200, 200))
    image = (np.moveaxis(MEANS[truth], -1, 0) + noise).astype("f4")
    labelled = mapped(image, rasterseg.fit(scene_of(image), labels))
    assert (labelled[small] == 2).mean() > 0.9
    assert (labelled == truth).mean() > 0.998


def test_probabilities_are_calibrated_under_correlated_noise():
    from scipy.ndimage import gaussian_filter

    clean, truth = landscape((400, 400), noise=0)
    noise = gaussian_filter(np.random.default_rng(0).standard_normal(clean.shape), (0, 2, 2))
    scene = scene_of((clean + 25 * noise / noise.std()).astype("f4"))
    model = rasterseg.fit(scene, np.where(np.arange(400) < 200, truth, 0).astype("u1"))

    def calibration_error(**options):
        result = rasterseg.segment(scene, model, **options).compute()
        confidence = result.confidence.values[:, 200:].ravel()
        right = (result.labels.values == truth)[:, 200:].ravel()
        return (
            abs(np.bincount((confidence * 14.999).astype(int), confidence - right)).sum()
            / right.size
        )

    assert calibration_error() < 0.03 < 0.08 < calibration_error(sharpness=1)


def test_reports_usable_pixels_and_bands_that_a_class_never_saw():
    image = IMAGE.copy()
    image[2, LABELS == 1] = np.nan
    image[:, np.nonzero(LABELS == 2)[0][0]] = np.nan
    report = rasterseg.fit(scene_of(image, "abc"), LABELS).report
    for value in (1, 2, 3):
        assert report.labelled[str(value)] == (value == LABELS).sum()
        assert report.usable[str(value)] == ((value == LABELS) & ~np.isnan(image[0])).sum()
    assert report.unseen_bands == {"1": ["c"]}


def test_a_class_labelled_only_on_nodata_is_left_out_aloud(caplog):
    model = rasterseg.fit(scene_of(np.where(LABELS == 2, np.nan, IMAGE)), LABELS)
    assert [entry.value for entry in model.classes] == [1, 3]
    assert "leaving out 2" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "`labels` or `classes`"),
        ({"labels": LABELS, "classes": 3}, "`labels` or `classes`"),
        ({"classes": 1}, "from 2 to 64"),
        ({"classes": 10**9}, "from 2 to 64"),
        ({"labels": np.where(LABELS == 2, 2, 0), "unlabelled": 0}, "only the class 2"),
        ({"labels": LABELS, "segments": {"ice": 2}}, "no class 'ice'"),
        ({"labels": LABELS, "segments": {1: 40, 2: 40}}, "limit is 64"),
        ({"labels": LABELS, "segments": [3, 2, 1]}, "by class"),
        ({"classes": 3, "prior_weight": 1}, "`prior_weight` needs `labels`"),
        ({"labels": LABELS, "potts": np.ones(3)}, "`potts="),
        ({"labels": LABELS, "potts": 0.5}, "`potts=0.5`"),
        ({"labels": LABELS, "power": float("nan")}, "`power=nan`"),
        ({"labels": LABELS, "pots": 3}, "unknown field pots"),
        ({"labels": LABELS, "pairwise": [[1, 2, 3], [1, 2, 3], [1, 2, 3]]}, "symmetric"),
        ({"labels": LABELS, "method": "diffusion", "time_step": 1}, "unstable"),
    ],
)
def test_refusals_name_the_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        rasterseg.fit(scene_of(IMAGE), **arguments)


def test_labels_all_on_nodata_are_refused():
    with pytest.raises(InputError, match="only on nodata"):
        rasterseg.fit(scene_of(np.where(LABELS > 0, np.nan, IMAGE)), LABELS)


def test_a_smooth_band_that_separates_a_few_polygons_by_chance_is_discounted():
    image, truth = landscape(shading=6)
    ramp = np.indices(truth.shape).sum(0, dtype="f4")
    with_dem = np.concatenate([image, ramp[None]])
    assert accuracy(with_dem, squares(truth), truth, slack=0) < 0.85
    assert accuracy(with_dem, squares(truth), truth) > 0.97


def test_classes_that_no_label_tells_apart_are_refused():
    two = rasterseg.open_labels(LABELS.clip(max=2), scene_of(IMAGE))
    three = rasterseg.open_labels(LABELS, scene_of(IMAGE))
    labels = dataclasses.replace(
        three,
        permits=np.vstack([three.permits, [False, True, True]]),
        codes=two.codes + 2 * (two.codes == 2),
        counts=np.insert(two.counts, [2, 2], 0, axis=2),
    )
    with pytest.raises(InputError, match="no label tells 2 from 3"):
        rasterseg.fit(scene_of(IMAGE), labels)


def test_a_class_with_one_small_polygon_keeps_its_regions():
    image, truth = landscape((256, 256), noise=25)
    labels = np.where(truth == 2, squares(truth, count=1), squares(truth, count=300))
    assert accuracy(image, labels, truth, prior_weight=0.5) < 0.9
    assert accuracy(image, labels, truth) > 0.95


@pytest.mark.parametrize("share", [0.98, 1])
def test_a_class_whose_labels_lack_a_band_is_found_where_the_band_is(share):
    image, truth = landscape(noise=8)
    labels = squares(truth, count=20)
    image[2, (labels == 3) & (np.random.default_rng(0).random(truth.shape) < share)] = np.nan
    assert accuracy(image, labels, truth) > 0.99


def test_a_band_that_is_missing_around_all_labels_of_a_large_scene_does_no_harm():
    image, truth = landscape((840, 840))
    labels = np.zeros_like(truth)
    labels[:, :256] = squares(truth[:, :256], count=100)
    image[2, :, :300] = np.nan
    assert accuracy(image, labels, truth, distribution="student", components=4) > 0.95


def test_a_pair_that_never_touches_leaves_the_others_smoothing_alone():
    usual, never = (
        rasterseg.fit(scene_of(IMAGE), LABELS, pairwise={("2", "3"): weight}) for weight in (1, 0)
    )
    assert never.inference.power <= usual.inference.power


def test_an_option_without_effect_is_named(caplog):
    rasterseg.fit(scene_of(IMAGE), LABELS, flow="robust", potts=3)
    assert caplog.messages == ["`flow` has no effect with `method='bp'`"]
