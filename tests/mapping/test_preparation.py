"""What a tile task does before the classifier: subtract a corrector's shading, add features."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.synthetic_scenes import landscape, mapped, scene_of, smooth_field, squares

import rasterseg
from rasterseg import InputError
from rasterseg.glaciers.features import Features, add_features
from rasterseg.mapping.matching import matched_scene
from rasterseg.mapping.passes import plan_mapping
from rasterseg.model.file import encode_model
from rasterseg.scenes.arrays import as_scene

FEATURES = Features(terrain_scales=(100,), texture_scales=(30, 120))
SUN = {"sun_azimuth": 140.0, "sun_elevation": 35.0}
SHAPE = (270, 300)


def with_dem(image):
    heights = 3000 + 60 * smooth_field(np.random.default_rng(1), image.shape[1:], 20)
    names = ["green", "nir", "swir1", "elevation"]
    scene = scene_of(np.concatenate([image, [heights]], dtype="f4"), names)
    return scene.assign_coords(derived=("band", [False] * 3 + [True])).assign_attrs(SUN)


IMAGE, TRUTH = landscape(SHAPE, shading=45)
IMAGE[:, 120:135, 100:150] = IMAGE[1, 250:262, 120:140] = np.nan  # on the seams of chunks
SCENE, LABELS = with_dem(IMAGE), squares(TRUTH, 30)


def probabilities(scene, model, **options):
    return rasterseg.segment(scene, model, **options).probabilities.values


@pytest.fixture(scope="module")
def density():
    return rasterseg.fit(SCENE, LABELS, features=FEATURES, shading="shared", components=1)


@pytest.fixture(scope="module")
def committee():
    options = {"distribution": "committee", "shading": "shared"}
    return rasterseg.fit(SCENE, LABELS, features=FEATURES, **options)


@pytest.fixture(params=["density", "committee"])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("south_up", [False, True])
@pytest.mark.parametrize("sampled", [False, True])
def test_features_in_the_tile_equal_those_of_add_features(monkeypatch, south_up, sampled):
    scene, labels = (SCENE[:, ::-1], LABELS[::-1]) if south_up else (SCENE, LABELS)
    if sampled:  # Then the sample reads blocks with their margins, and the E-step reads chunks.
        monkeypatch.setattr("rasterseg.sampling.sample._WHOLE_SCENE", 0)
    stack = add_features(scene, features=FEATURES)
    options = {"shading": "none", "components": 1, "fit_on": "all", "em_rounds": 1}
    with rasterseg.running(chunk=128):
        own = rasterseg.fit(scene, labels, features=FEATURES, **options)
    stacked = rasterseg.fit(stack, labels, **options)
    assert len(own.input_bands) == 4 and {"illumination", "ndsi"} < set(stack.band.values)
    assert encode_model(own.replace(features=None)) == encode_model(stacked)
    assert_array_equal(probabilities(scene, own), probabilities(stack, stacked))


@pytest.mark.parametrize("options", [{}, {"method": "diffusion", "iterations": 101}])
def test_chunks_and_pieces_change_no_bit(model, options, monkeypatch):
    whole = probabilities(SCENE, model, **options)
    assert_array_equal(np.isnan(whole[0]), np.isnan(IMAGE[0]))
    with rasterseg.running(chunk=128):
        assert_array_equal(probabilities(SCENE, model, **options), whole)
    monkeypatch.setattr("rasterseg.model.tile._PIECE_VALUES", 0)
    assert_array_equal(probabilities(SCENE, model, **options), whole)


def test_map_overlap_gives_the_raw_bands_the_planned_halo(model, monkeypatch):
    def spy(function, *arrays, depth, **options):
        calls.append((arrays[-1].shape, depth[-1][-1]))
        return map_overlap(function, *arrays, depth=depth, **options)

    calls, map_overlap = [], da.map_overlap
    monkeypatch.setattr(da, "map_overlap", spy)
    with rasterseg.running(chunk=128):
        mapped(SCENE, model)
    matched = matched_scene(model.input_bands, as_scene(SCENE), features=model.features)
    halo = plan_mapping(matched, model.inference).halo
    assert calls[-1] == (SCENE.shape, halo) and not any(depth for _, depth in calls[:-1])
    assert halo >= model.inference.reach + 12  # The widest feature has a radius of 12 pixels.


def test_a_committee_sees_the_bands_less_the_shading_and_their_features(committee):
    result = rasterseg.segment(SCENE, committee, outputs=["probabilities", "shading"]).compute()
    assert result.shading.field.values.tolist() == ["green", "nir", "swir1"]
    corrected = add_features(with_dem(IMAGE - result.shading.values), features=FEATURES)
    alone = committee.replace(corrector=None, features=None)
    # The subtraction rounds otherwise, which may tip a tree's threshold at a few pixels.
    close = np.isclose(probabilities(corrected, alone), result.probabilities, atol=1e-3)
    assert close[:, ~np.isnan(IMAGE[0])].mean() > 0.999


def test_a_committee_maps_shaded_scenes_as_well_as_a_density():
    image, truth = landscape((384, 384), shading=45)
    other, other_truth = landscape((300, 340), seed=5, shading=45)
    scene, labels = scene_of(image), squares(truth, 30)
    model = rasterseg.fit(scene, labels, distribution="committee")
    assert model.report.choices["shading"] == "shared"
    # The same bounds hold for a density in test_fit.py.
    assert (mapped(image, model) == truth).mean() > 0.97
    assert (mapped(other, model) == other_truth).mean() > 0.97
    plain = rasterseg.fit(scene, labels, distribution="committee", shading="none")
    assert plain.shading_model is None and (mapped(image, plain) == truth).mean() < 0.8


def test_a_committee_gets_no_corrector_where_there_is_no_shading():
    image, truth = landscape()
    auto, none = (
        rasterseg.fit(scene_of(image), squares(truth), distribution="committee", shading=shading)
        for shading in ("auto", "none")
    )
    assert encode_model(auto) == encode_model(none)


def test_a_committee_refuses_a_field_per_segment():
    with pytest.raises(InputError, match="use `shading='shared'`"):
        rasterseg.fit(SCENE, LABELS, distribution="committee", shading="segment")


def test_a_saved_model_gives_the_same_bits_and_shading(model, tmp_path):
    rasterseg.save_model(model, tmp_path / "model.json")
    before, after = (
        rasterseg.segment(SCENE, one, outputs=["probabilities", "shading"]).compute()
        for one in (model, rasterseg.load_model(tmp_path / "model.json"))
    )
    assert before.equals(after)


def test_an_array_from_elsewhere_keeps_the_sun_and_the_size_of_the_dems_pixels():
    ours = SCENE.assign_attrs(dem_metres=90)
    foreign = add_features(ours.drop_vars("derived"), features=FEATURES)
    assert_allclose(foreign.sel(band="illumination"), add_features(ours).sel(band="illumination"))


@pytest.mark.parametrize(
    ("scene", "message"),
    [
        (SCENE[:3], "lacks slope.*add `dem`"),
        (SCENE[[0, 1, 3]], "lacks swir1.*`band_names`"),
        (SCENE.assign_attrs(sun_azimuth=None), "lacks illumination.*time of day"),
    ],
)
def test_a_missing_input_is_named_with_its_remedy(density, scene, message):
    with pytest.raises(InputError, match=message):
        rasterseg.segment(scene, density)
