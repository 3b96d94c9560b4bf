import json
from math import prod
from pathlib import Path

import dask
import numpy as np
import pytest
from support.synthetic_scenes import MEANS, landscape, mapped, scene_of, squares

import rasterseg
from rasterseg import InputError
from rasterseg.chunked.windows import from_reader
from rasterseg.glaciers.features import Features
from rasterseg.model.tile import Tile

STORED = Path(__file__).parents[1] / "stored"
IMAGE, TRUTH = landscape(shading=6)
LABELS = squares(TRUTH)
SCENE = scene_of(IMAGE, ["red", "nir", "swir"])


@pytest.fixture(scope="module")
def model():
    return rasterseg.fit(SCENE, LABELS, shading="shared")


def test_is_lazy_and_on_the_scenes_grid(model, monkeypatch):
    def forbidden(*_, **__):
        raise AssertionError("computed")

    monkeypatch.setattr(Tile, "pixels", forbidden)  # Every pass of a model goes through it.
    result = rasterseg.segment(SCENE, model)
    assert set(result) == {"labels", "probabilities", "confidence"}
    assert all(dask.is_dask_collection(variable) for variable in result.values())
    assert result.probabilities.dims == ("class", "y", "x")
    assert (result.labels.rio.transform(), result.labels.rio.crs) == (
        SCENE.rio.transform(),
        SCENE.rio.crs,
    )


def test_reads_only_a_few_windows_of_a_large_scene():
    def read(window):
        windows.append(window)
        return np.resize(IMAGE, (3, *window.shape))

    model = rasterseg.fit(SCENE, LABELS, shading="none")
    windows, data = [], from_reader(read, ((3,), (4096,), (4096,)), IMAGE.dtype, token="large")
    rasterseg.segment(scene_of(data), model)
    assert 0 < sum(prod(window.shape) for window in windows) <= 9 * 64**2


def test_bands_are_matched_by_name(model):
    shuffled = scene_of(IMAGE[[2, 0, 0, 1]], ["SWIR", "extra", "red", "nir"])
    assert (mapped(shuffled, model) == mapped(SCENE, model)).all()


@pytest.mark.parametrize(
    ("scene", "message"),
    [
        (scene_of(IMAGE[:2], ["red", "nir"]), "needs red, nir, swir"),
        (scene_of(IMAGE, ["red", "nir", "thermal"]), "needs red, nir, swir"),
        (scene_of(IMAGE / 10_000, ["red", "nir", "swir"]), "band red has values around 0.01"),
    ],
)
def test_other_bands_or_units_are_refused(model, scene, message):
    with pytest.raises(InputError, match=message):
        rasterseg.segment(scene, model)


def test_labels_pin_the_map_only_when_asked(model):
    wrong = np.zeros_like(TRUTH)
    wrong[50:60] = TRUTH[50:60] % 3 + 1
    stale = rasterseg.fit(SCENE, np.where(np.arange(200) < 5, wrong, LABELS))
    assert (mapped(SCENE, stale)[50:60, :5] == TRUTH[50:60, :5]).mean() > 0.9
    assert (mapped(SCENE, model, pin_labels=wrong)[50:60] == wrong[50:60]).all()


@pytest.mark.parametrize("steps", [40, 130])
def test_pins_hold_under_diffusion(model, steps):
    pins = np.zeros_like(TRUTH)
    pins[::7, ::7] = TRUTH[::7, ::7] % 3 + 1
    options = {"pin_labels": pins, "method": "diffusion", "iterations": steps}
    whole = mapped(SCENE, model, **options)
    assert (whole == pins)[pins > 0].all()
    with rasterseg.running(chunk=128):
        assert (mapped(SCENE, model, **options) == whole).all()


def test_the_shading_output_is_the_field_in_the_bands_units():
    clean, truth = landscape((256, 256), noise=8)
    shaded, _ = landscape((256, 256), noise=8, shading=20)
    model = rasterseg.fit(scene_of(shaded), squares(truth), shading="shared")
    found = rasterseg.segment(scene_of(shaded), model, outputs=["shading"]).shading.values
    assert (found - (shaded - clean)).std((1, 2)).max() < 1.5  # The level is a matter of gauge.


@pytest.mark.parametrize("names", [None, np.array(["", "rock", "ice", "lake"])])
def test_any_estimator_stands_in_for_q(names):
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    targets = LABELS[LABELS > 0] if names is None else names[LABELS[LABELS > 0]]
    image = IMAGE * 100  # It must see the bands' own values, however large.
    estimator = LinearDiscriminantAnalysis().fit(image[:, LABELS > 0].T, targets)
    expected = estimator.predict_proba(image.reshape(3, -1).T).T.reshape(3, *TRUTH.shape)
    with rasterseg.running(chunk=128):
        alone = rasterseg.segment(scene_of(image), estimator, method="none")
        np.testing.assert_allclose(alone.probabilities, expected, atol=3e-4)  # the floor
        order = np.array([0, 1, 2, 3] if names is None else [0, 3, 1, 2])
        assert (mapped(image, estimator) == order[TRUTH]).mean() > 0.95
    assert alone["class"].values.tolist() == list(map(str, estimator.classes_))


class TestSmooth:
    squared = ((landscape()[0] - MEANS[:, :, None, None]) ** 2).sum(1)
    odds = np.exp(-(squared - squared.min(0)) / (2 * 18**2))
    posterior = (odds / odds.sum(0)).astype("f4")

    @pytest.mark.parametrize("method", ["bp", "diffusion"])
    def test_defaults_clean_a_map_however_it_is_stored(self, method):
        stored = [
            self.posterior,
            (self.posterior * 10_000).astype("u2"),
            (self.posterior * 100).astype("u1"),
        ]
        for values in stored:
            assert (rasterseg.smooth(scene_of(values), method=method).labels == TRUTH).mean() > 0.96

    def test_neighbours_overrule_an_exact_zero(self):
        p = np.zeros((2, 9, 9), "f4")
        p[0], p[:, 4, 4] = 1, (0, 1)
        assert (rasterseg.smooth(scene_of(p)).labels == 1).all()

    @pytest.mark.parametrize("method", ["bp", "diffusion"])
    def test_a_guide_keeps_a_thin_line_for_any_chunking(self, method):
        line = np.zeros((150, 260), "f4")
        line[:, 128] = 1
        p = scene_of(np.stack([0.9 - 0.6 * line, 0.1 + 0.6 * line]))
        guide = scene_of((line + np.random.default_rng(0).normal(0, 0.02, line.shape))[None])
        assert (rasterseg.smooth(p, method=method).labels == 1).all()
        whole = rasterseg.smooth(p, method=method, guide=guide).compute()
        assert (whole.labels == 1 + line).all()
        with rasterseg.running(chunk=128):
            assert (
                rasterseg.smooth(p, method=method, guide=guide).probabilities == whole.probabilities
            ).all()


class TestModelFiles:
    @pytest.mark.parametrize(
        "options",
        [
            {"shading": "segment"},
            {"distribution": "histogram"},
            {"components": 12, "unlabelled_weight": 0},
            {"shading": "shared", "features": Features(texture_scales=(22.5,))},
        ],
    )
    def test_a_saved_model_gives_the_same_bits(self, tmp_path, options):
        model = rasterseg.fit(SCENE, LABELS, pairwise={(1, 2): 0.1}, **options)
        rasterseg.save_model(model, tmp_path / "model.json")
        loaded = rasterseg.load_model(tmp_path / "model.json")
        before, after = (rasterseg.segment(SCENE, m).probabilities.values for m in (model, loaded))
        assert before.tobytes() == after.tobytes()
        assert loaded.report == model.report

    @pytest.mark.parametrize("path", sorted(STORED.glob("model-*.json")), ids=lambda p: p.name)
    def test_files_of_every_released_format_open(self, path):
        model = rasterseg.load_model(path)
        assert [lattice.step for lattice in model.scenes.values()] == [32]
        assert (mapped(SCENE, model) == TRUTH).mean() > 0.97

    def test_a_newer_format_asks_for_an_upgrade(self, tmp_path):
        (tmp_path / "model.json").write_text('{"format": "rasterseg model", "version": 99}')
        with pytest.raises(InputError, match="format 99; upgrade"):
            rasterseg.load_model(tmp_path / "model.json")

    @pytest.mark.parametrize("kind", ["density", "corrector and features", "format 1"])
    def test_damage_anywhere_is_refused_or_harmless(self, tmp_path, model, kind):
        path, rng = tmp_path / "model.json", np.random.default_rng(0)
        if kind == "corrector and features":
            features = Features(groups=("texture",), texture_scales=(30,))
            model = rasterseg.fit(SCENE, LABELS, features=features).replace(corrector=model)
        rasterseg.save_model(model, path)
        text, refused = (STORED / "model-1.json" if kind == "format 1" else path).read_text(), 0
        for _ in range(300):
            parent = document = json.loads(text)
            while True:
                key = (
                    rng.choice(list(parent))
                    if isinstance(parent, dict)
                    else rng.integers(len(parent))
                )
                if not (
                    isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.8
                ):
                    break
                parent = parent[key]
            damage = [None, "text", -1, 0, 1e300, 7, 2**70, [], [[1]], {}, "delete"][
                rng.integers(11)
            ]
            parent.pop(key) if damage == "delete" else parent.__setitem__(key, damage)
            path.write_text(json.dumps(document))
            try:
                labels = mapped(SCENE, rasterseg.load_model(path))
            except InputError:
                refused += 1
            else:
                assert (labels != np.iinfo(labels.dtype).max).all(), document
        assert refused > 150
