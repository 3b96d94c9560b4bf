"""The option `keep_values` reaches every scene."""

import pytest
from support.input_files import noise, save

from rasterseg import open_scene
from rasterseg.scenes.dates import open_dates


@pytest.mark.parametrize("options", [{}, {"keep_values": True}])
def test_scenes_and_dates_carry_it(tmp_path, options):
    paths = [save(tmp_path / f"2020-01-0{day}.tif", noise((2, 20, 30))) for day in (1, 2)]
    plain, marked = ([open_scene(path, **given) for path in paths] for given in ({}, options))
    for frames, given in ((paths, options), (plain, options), (marked, {})):
        for read in open_dates(frames, given).values():
            assert read().attrs.get("keep_values") == options.get("keep_values")
