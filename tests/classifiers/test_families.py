"""Every entry of the table of families keeps what it promises."""

import logging
from typing import get_args

import msgspec
import numpy as np
import pytest

from rasterseg import InputError
from rasterseg.classifiers.candidates import Hyperparameters
from rasterseg.classifiers.families import FAMILIES, options_for_family, stored_form
from rasterseg.classifiers.pixels import Examples
from rasterseg.classifiers.protocols import Density, ModelShape
from rasterseg.options import Distribution, Options


def test_the_table_has_every_distribution_of_the_options():
    assert set(FAMILIES) == set(get_args(Distribution))


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_separates_two_segments_and_survives_storing(name):
    rng, family = np.random.default_rng(0), FAMILIES[name]
    examples = [Examples(spread * rng.standard_normal((2, 512))) for spread in (0.1, 2.0)]
    q = family.fit(Hyperparameters(name, radii=(0, 0)), examples, np.zeros(2), 0)
    assert type(q) is family.classifier and isinstance(q, Density) == family.is_density

    def scores(classifier):
        out = np.empty((2, 2, 512), np.float32)
        for part, own in zip(examples, out, strict=True):
            classifier.log_likelihood(part.pixels, slice(0, 2), np.empty(0, int), own)
        return out

    assert (scores(q).argmax(1) == [[0], [1]]).mean() > 0.95
    stored = stored_form(q)
    assert type(stored) is family.stored
    np.testing.assert_array_equal(scores(stored.load(ModelShape(2, 2, np.arange(2)))), scores(q))
    with pytest.raises(ValueError, match="do not fit"):
        stored.load(ModelShape(3, 2, np.arange(2)))


@pytest.mark.parametrize("name", FAMILIES)
def test_fixed_and_idle_options_exist(name):
    assert {*FAMILIES[name].fixed, *FAMILIES[name].idle} <= set(Options.__struct_fields__)


def test_fixed_options_are_set_or_refused():
    options = Options(distribution="committee")
    assert options_for_family(options, labelled=True).em_rounds == 0
    for change in ({"em_rounds": 2}, {"shading": "segment"}):
        with pytest.raises(InputError, match="does not apply to a committee"):
            options_for_family(msgspec.structs.replace(options, **change), labelled=True)


def test_idle_options_are_named(caplog):
    with caplog.at_level(logging.WARNING):
        options_for_family(Options(distribution="histogram", ridge=0.1, blur=1.0), labelled=True)
    assert caplog.messages == ["`ridge` has no effect with `distribution='histogram'`"]
