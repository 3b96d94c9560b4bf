"""Nothing of a bad date is handed on to the dates after it."""

import numpy as np
import pytest
from support.synthetic_scenes import landscape, smooth_field, squares

import rasterseg

# Forest, field and water in four bands, with little noise, as in optical images.
MEANS = np.array([[30.0, 25, 200, 90], [50, 60, 150, 170], [35, 25, 15, 10]])
SHAPE = (96, 128)
CLEAR, TRUTH = landscape(SHAPE, noise=6, means=MEANS)
ROWS, COLUMNS = np.indices(SHAPE)
FIELD = smooth_field(np.random.default_rng(1), SHAPE, 12)
QUICK = {"iterations": 10, "power": 1, "sharpness": 1}


def per_band(*values):
    return np.float32(values)[:, None, None]


def cloud(image, share=0.07):
    white = 400 + 60 * FIELD + np.random.default_rng(2).normal(0, 5, image.shape)
    return np.where(np.quantile(FIELD, 1 - share) <= FIELD, white, image)


BAD = {
    "small cloud": cloud,
    "half cloud": lambda image: cloud(image, 0.55),
    "overcast": lambda image: cloud(image, 1),
    "haze": lambda image: 0.7 * image + per_band(80, 60, 40, 20),
    "patchy haze": lambda image: image + per_band(80, 60, 40, 20) * FIELD.clip(0),
    "brighter": lambda image: 1.6 * image,
    "darker": lambda image: 0.5 * image,
    "autumn": lambda image: image + (TRUTH == 1) * per_band(15, 30, -55, 65),
    "flood": lambda image: image + np.moveaxis(MEANS[2] - MEANS[TRUTH - 1], -1, 0),
}
EVERY_PIXEL_SHOWS = ("haze", "brighter", "darker")


def mapped(frames, folder, labels=None, **options):
    labels = squares(TRUTH) if labels is None else labels
    frames = [np.float32(frame) for frame in frames]
    paths = rasterseg.series(frames, labels, folder, **QUICK | options)
    return np.array([rasterseg.open_map(path).values for path in paths.values()])


def right(maps, truth=TRUTH):
    return (maps == truth).mean((-2, -1))


@pytest.mark.parametrize("kind", BAD)
def test_the_date_after_a_bad_one_is_right(kind, tmp_path):
    maps = mapped([CLEAR, BAD[kind](CLEAR), CLEAR], tmp_path)
    assert right(maps[2]) > right(maps[0]) - 0.01
    if kind in EVERY_PIXEL_SHOWS:
        assert right(maps[1]) > right(maps[0]) - 0.01
    if kind.endswith("cloud"):
        assert (maps[1] == TRUTH)[(BAD[kind](CLEAR) == CLEAR).all(0)].mean() > 0.95
    if kind == "flood":  # A class that covers everything is no change of light.
        assert (maps[1] == 3).mean() > 0.99


def test_several_bad_dates_on_both_sides_of_the_labels(tmp_path):
    bad = [BAD[kind](CLEAR) for kind in ("haze", "overcast", "autumn", "half cloud")]
    maps = mapped([CLEAR, *bad[:2], CLEAR, *bad, CLEAR], tmp_path, label_date=4)
    assert right(maps[[0, -1]]).min() > right(maps[3]) - 0.01


def test_a_drift_of_one_class_is_followed_across_bad_dates(tmp_path):
    def drifted(step):
        return CLEAR + (TRUTH == 2) * per_band(6, 12, 10, 10) * step

    frames = [*map(drifted, range(5)), cloud(CLEAR, 1), BAD["haze"](CLEAR), drifted(5)]
    maps = mapped(frames, tmp_path)
    assert right(maps[-1]) > right(maps[0]) - 0.01


def test_speckle_that_looked_like_another_class_is_forgotten(tmp_path):
    truth = np.ones((4, *SHAPE), np.uint8)
    for frame, left in zip(truth, (5, 35, 65, 95), strict=True):
        frame[20:35, left : left + 25], frame[35:55, left : left + 25] = 2, 3
    speckle = np.random.default_rng(0).gamma(2, 1 / 2, truth.shape)
    frames = np.array([0, 6, -6])[truth - 1] + 10 * np.log10(speckle)
    frames[1:3, :, :70] += 6
    assert right(mapped(frames, tmp_path, truth[0], iterations=30)[3], truth[3]) > 0.97


@pytest.mark.parametrize("jump", [-6, 3, 6, 12])
def test_a_jump_in_the_level_of_speckle_is_followed_there_and_back(jump, tmp_path):
    truth = np.ones(SHAPE, np.uint8)
    truth[20:50, 30:70], truth[50:75, 30:70] = 2, 3
    speckle = np.random.default_rng(0).gamma(2, 1 / 2, (3, *SHAPE))
    frames = np.array([0, 6, -6])[truth - 1] + 10 * np.log10(speckle)
    frames[1] += jump
    assert right(mapped(frames, tmp_path, truth, iterations=30), truth).min() > 0.97
