"""Every combination of q, prior and estimate, from the public API."""

import base64
import itertools
import json
from functools import cache

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import rasterseg
from rasterseg.learning.em import State, TrainingArea, em_round
from rasterseg.mapping.matching import MatchedScene
from rasterseg.model.statistics import StatisticsRequest

SHAPE = (150, 140)  # Two cells each way, both ragged.
SOLVERS = list(itertools.product(["gaussian", "histogram"], ["smooth", "bounded"], ["map", "mean"]))


def shaded_scene(seed=0):
    """Squares of two classes under a ramp twice their contrast, with gaps on a seam."""
    rng, (y, x) = np.random.default_rng(seed), np.indices(SHAPE)
    truth = (y // 18 + x // 18) % 2
    shading = 2 * (y / 150 if seed else x / 140)
    bands = (truth + shading + 0.2 * rng.normal(size=(2, *SHAPE))).astype(np.float32)
    bands[:, 124:131, 60:70] = bands[1, 30:40, 120:135] = np.nan
    return xr.DataArray(bands, dims=("band", "y", "x")), truth, shading


@cache
def fitted(distribution, prior, estimate, shading="shared", **more):
    options = {"shading_step": 12, "em_rounds": 2, **more}
    return rasterseg.fit(
        shaded_scene()[0],
        classes=2,
        distribution=distribution,
        shading=shading,
        shading_prior=prior,
        shading_estimate=estimate,
        **options,
    )


def accuracy(labels, truth):
    seen = labels.values < 255
    return (labels.values[seen] - 1 == truth[seen]).mean()


@pytest.mark.parametrize("solver", SOLVERS)
def test_classes_and_shading_are_found_here_and_in_another_scene(solver):
    for seed in (0, 1):
        scene, truth, shading = shaded_scene(seed)
        result = rasterseg.segment(scene, fitted(*solver), outputs=["labels", "shading"])
        assert accuracy(result.labels, truth) > 0.99
        assert np.nanstd(result.shading.values[0] - shading) < 0.06  # The noise is 0.2.


@pytest.mark.parametrize("shading_form", ["vector", "scalar"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_chunks_change_no_bit(solver, shading_form):
    scene = shaded_scene()[0]
    mode = "segment" if shading_form == "scalar" else "shared"
    model = fitted(*solver) if mode == "shared" else fitted(*solver, mode, shading_form="scalar")
    state, wanted = State(model, list(model.scenes.values())), StatisticsRequest(shading=True)
    lazy = MatchedScene(da.from_array(scene.values, (-1, 128, 128)))
    (tile,) = lazy.read([lazy.window])
    chunked, whole = (em_round(state, [TrainingArea(a, 0)], wanted, "test") for a in (lazy, tile))
    for name in ("values", "spread"):
        np.testing.assert_array_equal(*(getattr(s.lattices[0], name) for s in (chunked, whole)))
    learned = "shares" if solver[0] == "histogram" else "covariances"
    np.testing.assert_array_equal(*(getattr(s.model.q, learned) for s in (chunked, whole)))
    maps = []
    for chunk in (128, 256):
        with rasterseg.running(chunk=chunk):
            maps.append(rasterseg.segment(scene, model).probabilities)
    assert len(maps[0].chunks[1]) > len(maps[1].chunks[1])
    np.testing.assert_array_equal(*maps)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_saved_model_gives_the_same_bits(solver, tmp_path):
    rasterseg.save_model(fitted(*solver), tmp_path / "model.json")
    models = fitted(*solver), rasterseg.load_model(tmp_path / "model.json")
    scene = shaded_scene()[0]
    np.testing.assert_array_equal(*(rasterseg.segment(scene, m).probabilities for m in models))


@pytest.mark.parametrize("estimate", ["map", "mean"])
def test_the_bound_holds_where_the_data_are_steeper(estimate):
    model = fitted("gaussian", "bounded", estimate, shading_delta=0.01)
    shading = rasterseg.segment(shaded_scene()[0], model, outputs=["shading"]).shading.values
    assert np.nanmax(abs(np.diff(shading[:, 6:-6]))) == pytest.approx(0.01, rel=1e-3)


def test_the_papers_configuration_learns_the_true_variances_where_the_map_overfits():
    y, x = np.indices((80, 80)) / 80
    truth = (np.hypot(y - 0.5, x - 0.5) < 0.4).astype(int)
    grey = np.random.default_rng(0).normal(np.where(truth, x, 1 - x), 0.08)
    scene = xr.DataArray(grey[None].astype(np.float32), dims=("band", "y", "x"))
    options = {"shading": "segment", "distribution": "zero-mean", "shading_prior": "bounded"}
    mean, best = (
        rasterseg.fit(scene, classes=2, shading_estimate=estimate, em_rounds=3, **options)
        for estimate in ("mean", "map")
    )
    agreement = accuracy(rasterseg.segment(scene, mean).labels, truth)
    assert max(agreement, 1 - agreement) > 0.98 and not mean.q.means.any()
    noises = [m.q.covariances.ravel() ** 0.5 * m.bands[0].scale for m in (mean, best)]
    np.testing.assert_allclose(noises[0], 0.08, rtol=0.05)
    assert (noises[1] < 0.93 * 0.08).all()


def test_zero_mean_gaussians_without_shading_tell_calm_from_rough():
    truth = np.indices((96, 96))[1] // 48
    grey = np.random.default_rng(0).normal(100, 5 + 15 * truth).astype(np.float32)
    scene = xr.DataArray(grey[None], dims=("band", "y", "x"))
    labels = ((truth + 1) * (np.arange(96)[:, None] % 16 == 0)).astype(np.uint8)
    model = rasterseg.fit(scene, labels, distribution="zero-mean", shading="none")
    assert accuracy(rasterseg.segment(scene, model).labels, truth) > 0.99
    noises = model.q.covariances.ravel() ** 0.5 * model.bands[0].scale
    np.testing.assert_allclose(noises, [5, 20], rtol=0.3)  # Shrinkage draws them together.


@pytest.mark.parametrize("delta", [1e-30, 1e30])
def test_an_extreme_bound_still_gives_a_model_that_loads(delta, tmp_path):
    model = fitted("gaussian", "bounded", "map", shading_delta=delta)
    rasterseg.save_model(model, tmp_path / "model.json")
    assert rasterseg.load_model(tmp_path / "model.json").shading.delta.min() > 0


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("levels", None),
        ("levels", 10**6),
        ("delta", [1.0]),
        ("delta", [1.0, -1.0]),
        ("prior", "rough"),
        ("estimate", "map"),
        ("spread", base64.b64encode(bytes(12)).decode()),
        ("spread", ""),
    ],
)
def test_a_damaged_shading_is_refused(key, value, tmp_path):
    path = tmp_path / "model.json"
    rasterseg.save_model(fitted("histogram", "bounded", "mean"), path)
    stored = json.loads(path.read_text())
    (next(iter(stored["scenes"].values())) if key == "spread" else stored["shading"])[key] = value
    path.write_text(json.dumps(stored))
    with pytest.raises(rasterseg.InputError, match="damaged"):
        rasterseg.load_model(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shading": "none", "shading_estimate": "mean"}, "`shading_estimate` needs `shading="),
        ({"shading": None, "shading_prior": "bounded"}, "`shading_prior` needs `shading="),
        ({"shading_delta": 1}, "`shading_delta` needs `shading_prior='bounded'`"),
        ({"shading_prior": "bounded", "shading_sigma": 1}, "use `shading_delta`"),
        ({"shading_levels": 16}, "`shading_levels` needs"),
        ({"shading_estimate": "mean", "em_rounds": 0}, "`em_rounds=0`"),
        ({"distribution": "histogram", "shading_step": 1}, "smallest step that fits is 277"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_pixel_is_read(options, message):
    def unreadable(block):
        raise AssertionError("the scene was read")

    bands = da.zeros((1, 100_000, 100_000), chunks=20_000, dtype=np.float32)
    scene = xr.DataArray(bands.map_blocks(unreadable, meta=bands._meta), dims=("band", "y", "x"))
    with pytest.raises(rasterseg.InputError, match=message):
        rasterseg.fit(scene, classes=2, **{"shading": "shared", **options})
