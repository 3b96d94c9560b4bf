"""Chunks and workers never change a bit of the result."""

import dask
import dask.array
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.synthetic_scenes import landscape, scene_of, squares

import rasterseg
from rasterseg.model.file import encode_model

PLANS = [{"chunk": 4096, "workers": 1}, {"chunk": 64, "workers": 2}, {"chunk": 256, "workers": 3}]


@pytest.fixture(scope="module")
def ragged():
    image, truth = landscape((301, 419), shading=8)
    image[:, 120:135, 100:300] = np.nan  # along a seam, and across two more
    image[1, 200:280, 250:262] = np.nan
    return image, squares(truth)


@pytest.fixture(scope="module")
def model(ragged):
    return rasterseg.fit(scene_of(ragged[0]), ragged[1], shading="shared", components=2)


def under_each_plan(work):
    results = []
    for plan in PLANS:
        with rasterseg.running(**plan):
            results.append(work())
    return results


@pytest.mark.parametrize(
    "options",
    [
        {"method": "none"},
        {"method": "bp", "iterations": 7, "power": 0.1},
        {"method": "bp", "iterations": 70, "power": 0.01},
        {"method": "diffusion", "iterations": 33},
        {"method": "bp+diffusion"},
        {"method": "gibbs", "iterations": 6},
        {
            "pairwise": [[4, 1, 0.2], [1, 4, 1], [0.2, 1, 4]],
            "loss": [[0, 1, 5], [1, 0, 1], [1, 1, 0]],
        },
    ],
)
def test_outputs_are_bit_identical(ragged, model, options):
    outputs = ["labels", "probabilities", "entropy", "shading"]
    lazy = under_each_plan(
        lambda: rasterseg.segment(scene_of(ragged[0]), model, outputs=outputs, **options)
    )
    assert lazy[0].labels.data.numblocks == (1, 1) < lazy[1].labels.data.numblocks
    whole, *chunked = dask.compute(*lazy)
    for result in chunked:
        for name in outputs:
            assert result[name].values.tobytes() == whole[name].values.tobytes()
    assert ((whole.labels == 255) == np.isnan(ragged[0][0])).all()


@pytest.mark.parametrize(
    "options",
    [
        {"fit_on": "all", "distribution": "histogram", "em_rounds": 2},
        {"shading": "shared", "segments": {2: 2}, "em_rounds": 1},
        {"classes": 3, "fit_on": "all", "em_rounds": 2},
    ],
)
def test_models_are_bit_identical(ragged, options, monkeypatch):
    # Or the scene, being small, would be learned as one tile in memory.
    monkeypatch.setattr("rasterseg.sampling.sample._WHOLE_SCENE", 0)
    labels = None if "classes" in options else ragged[1]
    files = under_each_plan(
        lambda: encode_model(rasterseg.fit(scene_of(ragged[0]), labels, **options))
    )
    assert files[0] == files[1] == files[2]


@pytest.mark.parametrize("seed", range(12))
def test_any_shape_and_pattern_of_nodata(model, seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 3, 31, 129, 130, 257], 2)
    image = rng.normal(110, 25, (3, *shape)).astype("f4")
    image[:, rng.random(shape) < rng.choice([0, 0.3, 0.95])] = np.nan
    image[rng.random(image.shape) < rng.choice([0, 0.2])] = np.nan
    options = {"method": str(rng.choice(["bp", "bp+diffusion"])), "iterations": 9}
    whole, *chunked = under_each_plan(
        lambda: rasterseg.segment(scene_of(image), model, **options).compute()
    )
    observed = ~np.isnan(image).all(0)
    assert ((whole.labels.values != 255) == observed).all()
    np.testing.assert_allclose(whole.probabilities.values.sum(0)[observed], 1, atol=1e-5)
    for result in chunked:
        assert result.probabilities.values.tobytes() == whole.probabilities.values.tobytes()


@st.composite
def ragged_scenes(draw):
    """An image with nodata along a seam, and uneven chunks for it."""
    chunks = [draw(st.lists(st.integers(1, 170), min_size=1, max_size=3)) for _ in "yx"]
    chunks = [(draw(st.integers(129, 140)), *lengths) for lengths in chunks]
    image, _ = landscape(tuple(map(sum, chunks)), draw(st.integers(0, 9)), shading=8)
    # The seams of our own chunks, to which those of the array are brought.
    start = draw(st.integers(120, 128))
    gap = slice(start, start + draw(st.integers(1, 12)))
    image[draw(st.sampled_from([0, slice(None)])), gap, draw(st.integers(0, 128)) :] = np.nan
    image[:, : draw(st.integers(0, 129)), gap] = np.nan
    return image, ((1, 2), *chunks)


@pytest.mark.parametrize("method", ["none", "bp", "diffusion", "bp+diffusion", "gibbs"])
@settings(derandomize=True, database=None, deadline=None, max_examples=4)
@given(case=ragged_scenes(), iterations=st.integers(1, 12))
def test_ragged_chunks_equal_the_whole(model, method, case, iterations):
    """The model has shading, so that of each new scene is learned in chunks too."""
    image, chunks = case
    options = {"method": method, "outputs": ["labels", "probabilities", "shading"]}
    if method != "none":
        options["iterations"] = iterations
    with rasterseg.running(chunk=4096):
        whole = rasterseg.segment(scene_of(image), model, **options).compute()
    with rasterseg.running(chunk=128):
        chunked = rasterseg.segment(
            scene_of(dask.array.from_array(image, chunks)), model, **options
        )
    for name, values in chunked.compute().items():
        assert values.values.tobytes() == whole[name].values.tobytes()
