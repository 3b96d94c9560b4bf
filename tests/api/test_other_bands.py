"""Bands that are not what a model can learn from, or not what it learned."""

from contextlib import suppress

import numpy as np
import pytest
from support.input_files import save
from support.synthetic_scenes import landscape, mapped, matched_accuracy, scene_of, squares

import rasterseg
from rasterseg import InputError
from rasterseg.features.table import Features

# Reflectance in ten-thousandths. The first two bands look alike.
MEANS = np.array([[400.0, 450, 2800, 1200], [900, 950, 2000, 2600], [500, 420, 300, 250]])
NAMES = ["green", "red", "nir", "swir1"]
IMAGE, TRUTH = landscape(noise=80, means=MEANS)
ELSEWHERE, ITS_TRUTH = landscape((120, 130), seed=3, noise=80, means=MEANS * 1.03)
LABELS = squares(TRUTH)
ROWS, COLUMNS = np.indices(TRUTH.shape)
FLAGGED = (ROWS > 50) & (ROWS < 110)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.json"
    rasterseg.save_model(rasterseg.fit(scene_of(IMAGE), LABELS), path)
    return rasterseg.load_model(path)


def with_band(band, position=4, image=IMAGE):
    return np.insert(image, position, band, 0)


class TestLeftOut:
    @pytest.mark.parametrize(
        ("band", "position"),
        [
            (2048 * (FLAGGED & (LABELS == 0)), 4),
            (7 + COLUMNS * (LABELS == 0), 0),
            (1024 * (FLAGGED & (COLUMNS < 90) & (LABELS != 3)), 2),
        ],
        ids=["flags beside the labels", "constant on the labels", "flags on some labels"],
    )
    def test_a_band_that_teaches_nothing_changes_nothing(self, band, position, model, tmp_path):
        image = with_band(band, position)
        rasterseg.save_model(rasterseg.fit(scene_of(image), LABELS), tmp_path / "model.json")
        own = rasterseg.load_model(tmp_path / "model.json")
        for given in image, IMAGE:
            np.testing.assert_array_equal(mapped(given, own), mapped(IMAGE, model))

    @pytest.mark.parametrize("name", ["QA60", "SCL", "QA_PIXEL", "Fmask", "MSK_CLDPRB"])
    def test_a_quality_band_is_known_by_its_name(self, name):
        scene = scene_of(with_band(COLUMNS // 3), [*NAMES, name])
        own = rasterseg.fit(scene, classes=3)
        assert [band.name for band in own.bands] == NAMES
        assert matched_accuracy(mapped(scene[::-1], own), TRUTH) > 0.99

    def test_features_and_a_corrector_go_without_it(self):
        scene = scene_of(with_band(2048 * (FLAGGED & (LABELS == 0)), 0), ["flag", *NAMES])
        features = Features(
            groups=("texture",), texture_scales=(30,), texture_bands=("flag", "red")
        )
        options = {"distribution": "committee", "shading": "shared", "shading_step": 32}
        own = rasterseg.fit(scene, LABELS, features=features, **options)
        assert not any("flag" in band.name for band in own.bands)
        assert (mapped(scene + 0, own) == TRUTH).mean() > 0.95

    def test_a_mask_that_tells_classes_apart_stays(self):
        assert len(rasterseg.fit(scene_of(with_band(TRUTH == 2)), LABELS).bands) == 5


class TestAnotherScene:
    @pytest.mark.parametrize("order", [[1, 0, 2, 3], [3, 2, 1, 0], [2, 0, 3, 1]])
    def test_swapped_bands_are_put_back(self, order, model, caplog):
        np.testing.assert_array_equal(mapped(IMAGE[order], model), mapped(IMAGE, model))
        assert "in the order" in caplog.text

    def test_swapped_bands_are_put_back_on_other_ground(self, model):
        assert (mapped(ELSEWHERE[[0, 1, 3, 2]], model) == ITS_TRUTH).mean() > 0.99

    def test_an_order_in_doubt_is_refused_until_names_confirm_it(self, model, tmp_path):
        path = save(tmp_path / "other.tif", 1.6 * ELSEWHERE[::-1])
        with pytest.raises(InputError, match=r"order 4,3,.*band_names"):
            mapped(rasterseg.open_scene(path), model)
        mapped(rasterseg.open_scene(path, band_names=NAMES), model)

    @pytest.mark.parametrize("unit", [1, 1e-4])
    @pytest.mark.parametrize("offsets", [(0, 1000), (1000, 0)])
    def test_an_offset_is_removed_on_other_ground(self, unit, offsets, caplog):
        own = rasterseg.fit(scene_of((IMAGE + offsets[0]) * np.float32(unit)), LABELS)
        labels = mapped((ELSEWHERE + offsets[1]) * np.float32(unit), own)
        assert (labels == ITS_TRUTH).mean() > 0.99 and "offset" in caplog.text

    @pytest.mark.parametrize("image", [ELSEWHERE + 1000, IMAGE[::-1], IMAGE * 100])
    def test_a_user_can_vouch_for_the_values(self, image, model, caplog):
        with suppress(InputError):
            mapped(image, model)
        assert "keep_values" in caplog.text or not caplog.text
        caplog.clear()
        labels = mapped(scene_of(image).assign_attrs(keep_values=True), model)
        assert not caplog.text
        assert np.bincount(labels.ravel()).max() > 0.5 * labels.size

    def test_a_calibrated_product_keeps_its_values(self, caplog):
        own = rasterseg.fit(scene_of(IMAGE / 1e4), LABELS)
        hazy = scene_of(ELSEWHERE / 1e4 + 0.1)
        labels = mapped(hazy.assign_attrs(sensor="landsat"), own)
        np.testing.assert_array_equal(labels, mapped(hazy.assign_attrs(keep_values=True), own))
        assert "check it for an offset" in caplog.text

    @pytest.mark.parametrize("bands", [[2], [0, 3]])
    def test_an_offset_in_few_bands_is_pointed_out(self, bands, caplog):
        own = rasterseg.fit(scene_of(IMAGE[bands]), LABELS)
        mapped(ELSEWHERE[bands], own)
        assert not caplog.text
        mapped(ELSEWHERE[bands] + 1000, own)
        assert "check it for an offset" in caplog.text

    def test_cloud_in_a_cirrus_band_is_no_other_unit(self, tmp_path, caplog):
        clear = np.random.default_rng(0).normal(10, 1, TRUTH.shape)
        clear, cloudy, overcast = (with_band(clear * (1 + 80 * c)) for c in (0, FLAGGED, 1))
        for learned, given in (clear, cloudy), (cloudy, clear):
            mapped(given, rasterseg.fit(scene_of(learned), LABELS))
        paths = rasterseg.series([clear, cloudy, overcast, clear], LABELS, tmp_path / "a")
        assert (rasterseg.open_map(paths["0004"]).values == TRUTH).mean() > 0.99
        assert "0003: band band5" in caplog.text
        for factor in 100, 0.01:
            with pytest.raises(InputError, match="units"):
                rasterseg.series([clear, clear * factor], LABELS, tmp_path / "b")

    def test_scenes_are_learned_from_in_the_units_of_the_first(self):
        scenes = [scene_of(IMAGE), scene_of(ELSEWHERE + 1000)]
        own = rasterseg.fit(scenes, [LABELS, None])
        for scene in scenes[1], scenes[1] + 0:
            assert (mapped(scene, own) == ITS_TRUTH).mean() > 0.99

    def test_other_ground_haze_and_one_class_alone_are_left_as_they_are(self, model, caplog):
        haze = np.float32([900, 600, 300, 50])[:, None, None]
        alone = [landscape(noise=80, means=MEANS[[k]])[0] for k in range(3)]
        for image in ELSEWHERE, ELSEWHERE + haze, *alone:
            mapped(image, model)
        assert "offset" not in caplog.text and "in the order" not in caplog.text


def power(looks=4.4, seed=0):
    rng = np.random.default_rng(seed)
    decibels = np.array([[-21, -12, -7], [-27, -19, -12.5]])[:, TRUTH - 1]
    values = 10 ** (decibels / 10) * rng.gamma(looks, 1 / looks, decibels.shape)
    values[:, rng.random(TRUTH.shape) < 0.002] *= 2000  # buildings and ships
    return values.astype(np.float32)


class TestRadar:
    @pytest.mark.parametrize(
        "scene",
        [
            scene_of(power()),
            scene_of(power(looks=1)[:1] * 1e5),
            scene_of(power() - np.float32(5e-4)),
            scene_of((500 * power() ** 0.5).astype("u2")),
            scene_of(power(looks=500), ["VV", "VH"]),
        ],
        ids=["power", "one look", "noise removed", "amplitude", "filtered"],
    )
    def test_clusters_of_a_linear_scale(self, scene):
        assert (mapped(scene, rasterseg.fit(scene, classes=3)) == TRUTH).mean() > 0.9

    @pytest.mark.parametrize("learned", ["power", "amplitude", "decibels"])
    def test_a_model_takes_any_scale(self, learned, tmp_path):
        def scales(values):
            return {"power": values, "amplitude": values**0.5, "decibels": 10 * np.log10(values)}

        rasterseg.save_model(
            rasterseg.fit(scene_of(scales(power())[learned]), LABELS), tmp_path / "model.json"
        )
        own = rasterseg.load_model(tmp_path / "model.json")
        for image in scales(power(seed=1)).values():
            assert (mapped(image, own) == TRUTH).mean() > 0.97
        with pytest.raises(InputError, match="units"):
            mapped(power() * 1e5, own)

    def test_one_cover_alone_is_converted_only_if_one_reading_is_possible(self):
        def cover(k):
            return power(seed=1)[:, k == TRUTH][:, :2500].reshape(2, 50, 50)

        linear = rasterseg.fit(scene_of(power()), LABELS)
        for k in 1, 2, 3:
            assert (mapped(cover(k), linear) == k).mean() > 0.95
        decibels = rasterseg.fit(scene_of(10 * np.log10(power())), LABELS)
        assert (mapped(cover(1), decibels) == 1).mean() > 0.95
        with pytest.raises(InputError, match="power from amplitude"):
            mapped(cover(1) ** 0.5, decibels)

    def test_a_series_in_linear_power(self, tmp_path):
        paths = rasterseg.series([power(), power(seed=1)], LABELS, tmp_path)
        assert (rasterseg.open_map(paths["0002"]).values == TRUTH).mean() > 0.97

    def test_a_noisy_band_of_a_spectrometer_stays_linear(self):
        noise = np.random.default_rng(0).normal(300, 90, TRUTH.shape)
        assert not rasterseg.fit(scene_of(with_band(noise)), LABELS).intake.floors
