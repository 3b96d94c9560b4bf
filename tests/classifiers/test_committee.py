"""The committee's kernels against plain NumPy, and the committee as a family of q."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.input_files import save

import rasterseg
from rasterseg.classifiers.committee import Network, Trees, backpropagate, fit_network, fit_trees
from rasterseg.model.file import encode_model

RNG = np.random.default_rng(0)
PIXELS = RNG.standard_normal((5, 128), np.float32)
LAYERS = [RNG.standard_normal(shape, np.float32) for shape in ((6, 4), (5, 7), (3, 6))]


def votes(voter, pixels, segments):
    out = np.zeros((segments, pixels.shape[1]), np.float32)
    voter.vote(pixels, out)
    return out


def forward(layers, x):
    for layer in layers:
        linear = layer[:, :-1] @ x + layer[:, -1:]
        x = np.maximum(linear, 0)
    return linear


def test_a_network_is_its_matrix_products():
    x = PIXELS[[4, 0, 2]].astype(float)
    found = votes(Network(np.array([4, 0, 2]), tuple(LAYERS)), PIXELS, 3)
    assert_allclose(found, forward(LAYERS, 1.6 * x / (1 + 4 * x**2) ** 0.25), atol=1e-4)


def test_gradients_are_finite_differences():
    targets = np.eye(3)[:, np.arange(128) % 3]

    def loss(layers):
        odds = forward(layers, PIXELS[:3].astype(float))
        return (np.log(np.exp(odds).sum(0)) - (odds * targets).sum(0)).sum()

    values = [PIXELS[:3], *(np.empty((len(layer), 128), np.float32) for layer in LAYERS)]
    gradients = [np.empty_like(layer) for layer in LAYERS]
    backpropagate(LAYERS, values, targets, gradients)
    for depth, gradient in enumerate(gradients):
        for index in np.ndindex(gradient.shape):
            moved = [layer.astype(float) for layer in LAYERS]
            before = loss(moved)
            moved[depth][index] += 1e-6
            assert (loss(moved) - before) / 1e-6 == pytest.approx(gradient[index], 1e-3, 1e-2)


def test_trees_add_the_leaves_that_the_answers_spell():
    rng = np.random.default_rng(1)
    trees = Trees(rng.integers(5, size=(7, 3)), rng.normal(size=(7, 3)), rng.random((7, 18, 8)))
    leaves = np.einsum("tln,l->tn", PIXELS[trees.bands] > trees.thresholds[..., None], [4, 2, 1])
    expected = sum(table[:, leaf] for table, leaf in zip(trees.leaves, leaves, strict=True))
    assert_allclose(votes(trees, PIXELS, 19), [np.zeros(128), *expected], atol=1e-5)


@pytest.mark.parametrize("fit", [fit_trees, lambda *a: fit_network(*a[:-1], 0.05, a[-1])])
def test_votes_are_likelihood_ratios_whatever_the_share_of_examples(fit):
    rng = np.random.default_rng(2)
    truth = (rng.random(40_000) < 0.2).astype(int)
    pixels = (rng.standard_normal((1, len(truth))) + truth - 0.5).astype(np.float32)
    x = np.linspace(-1, 1, 64, dtype=np.float32)[None]
    found = votes(fit(pixels, np.array([0]), truth, 1.0, rng), x, 2)
    # For unit Gaussians 1 apart the log-ratio is x. The prior's log-odds would be 1.4.
    assert abs(found[1] - found[0] - x).mean() < 0.15


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Two classes that only the product of two bands tells apart."""
    folder, rng = tmp_path_factory.mktemp("committee"), np.random.default_rng(3)
    truth = (np.indices((96, 160)) // 24).sum(0) % 2
    signs = rng.choice([-1, 1], truth.shape)
    image = np.stack([signs, signs * (2 * truth - 1)]) + 0.5 * rng.normal(size=(2, *truth.shape))
    scene = rasterseg.open_scene(save(folder / "image.tif", image.astype("float32")))
    labels = ((truth + 1) * (np.arange(160) < 80)).astype("uint8")
    return scene, labels, truth + 1, rasterseg.fit(scene, labels, distribution="committee")


def test_a_committee_learns_the_same_on_any_threads(fitted):
    scene, labels, truth, model = fitted
    assert (rasterseg.segment(scene, model).labels.values == truth).mean() > 0.98
    with rasterseg.running(workers=1, chunk=128):
        again = rasterseg.fit(scene, labels, distribution="committee")
    assert encode_model(again) == encode_model(model)


@pytest.mark.parametrize(
    "damage",
    [
        lambda q: q["voters"][0]["bands"][0].__setitem__(0, 2),
        lambda q: q["voters"][0]["leaves"].pop(),
        lambda q: q["voters"][1]["layers"][1].pop(),
        lambda q: q["voters"][1].update(bands=[0.5, 1]),
        lambda q: q.update(bands=[0]),
        lambda q: q.update(share=0),
    ],
)
def test_a_damaged_committee_is_refused(fitted, tmp_path, damage):
    stored = json.loads(encode_model(fitted[-1]))
    damage(stored["q"])
    (tmp_path / "model.json").write_text(json.dumps(stored))
    with pytest.raises(rasterseg.InputError, match="damaged"):
        rasterseg.load_model(tmp_path / "model.json")


def test_a_committee_needs_labels(fitted):
    with pytest.raises(rasterseg.InputError, match="learns from labels"):
        rasterseg.fit(fitted[0], classes=2, distribution="committee")
