"""A class that may be glacier is counted or named in a refusal, and never left out in silence."""

import numpy as np
import pytest
from support.input_files import box, legend_tag, save, save_features

from rasterseg import InputError
from rasterseg.glaciers import make_inventory
from rasterseg.glaciers.class_names import meaning
from rasterseg.glaciers.roles import ClassRoles, roles_of_legend
from rasterseg.raster.legend import MapClass

NAMES = {
    "glacier": "Glacier,CleanIce,clean_ice2,snow/ice,SnowIce,Perennial snow,snow on glacier,firn,"
    "snow-free ice,debris-free,ice in shadow,Accumulation zone,crevasses,icefall,Gletschereis,"
    "hielo,glace,ghiacciaio,schuttfreies Eis,tidewater glacier,tide water ice,water-saturated firn,"
    "lake-terminating glacier,valley glacier,ice cliff,glacier tongue",
    "debris": "debris-covered ice,DebrisCovered,medial moraine,Schutt,glaciar cubierto,débris",
    "lake": "glacial lake,supraglacial pond,meltwater,Gletschersee,lac,lago,agua,acqua,"
    "ice-dammed lake,water bodies",
    "cloud": "cloud shadow,shadow,NoData,Wolken,nuages,nubes",
    "land": "rock,ice-free,non-glacier,nonglacier,no glaciar,kein Gletscher,eisfrei,hors glacier,"
    "rock glacier,glacier forefield,sea ice,moraine,seasonal snow,snow-free,Fels,végétation,roca,"
    "not a glacier,former glacier,river ice,glacier outwash,glacier bed,ice-marginal moraine,"
    "glacier-fed river,nonglacial",
    "unknown": "conifer,alpine,regolith,shade,watershed,zone B,páramo,rice",
    None: "snow,Fresh Snow,wet_snow,snowfield,snow in shadow,Neuschnee,neige,nieve,névé,снег,雪,"
    "dead ice,jää,DCI,DCG,supraglacial,Gletscherbett,ice/rock",
}


def roles(names, **options):
    legend = tuple(MapClass(value, name) for value, name in enumerate(names.split(","), 1))
    return roles_of_legend(legend, "the map", options)


@pytest.mark.parametrize("role", NAMES)
def test_what_names_mean(role):
    names = NAMES[role].split(",")
    assert {name: meaning(name) for name in names} == dict.fromkeys(names, role)


@pytest.mark.parametrize("name", NAMES[None].split(","))
def test_a_class_in_doubt_is_named(name):
    with pytest.raises(InputError, match=f"whether '{name}' should count.*`glacier_class`"):
        roles(f"rock,ice,{name}")
    assert roles(f"rock,ice,{name}", glacier_class="ice") == ClassRoles((2,))
    assert roles(f"rock,ice,{name}", glacier_class=["ice", name]) == ClassRoles((2, 3))
    assert roles(f"rock,ice,{name}", cloud_class=name) == ClassRoles((2,), cloud=(3,))


@pytest.mark.parametrize("name", NAMES["unknown"].split(","))
def test_an_unknown_name_is_land_with_a_warning(name, caplog):
    assert roles(f"rock,ice,{name}", glacier_class="ice") == ClassRoles((2,))
    assert not caplog.text
    assert roles(f"rock,ice,{name}") == ClassRoles((2,))
    assert f"taking '{name}' as land" in caplog.text


@pytest.mark.parametrize("name", ["snow", "DCI"])
def test_a_class_in_doubt_is_not_land_for_want_of_another(name):
    with pytest.raises(InputError, match=f"'{name}'"):
        roles(f"clean ice,{name}")


def test_an_unknown_class_within_the_outlines_is_in_doubt(tmp_path):
    legend = legend_tag((0, "conifer", None), (1, "ice", None), (2, "zone B", None))
    values = np.repeat(np.uint8([0, 1, 2]), 400).reshape(60, 20)
    path = save(tmp_path / "map.tif", values, tags=legend)
    dem = save(tmp_path / "dem.tif", np.full(values.shape, 3000, "float32"))
    outlines = save_features(tmp_path / "old.gpkg", [box(15, 55, 0, 20)], rgi_id=["A"])
    with pytest.raises(InputError, match="whether 'zone B' should"):
        make_inventory(path, tmp_path / "out", dem=dem, outlines=outlines)


def test_ice_that_an_option_leaves_out_is_named(caplog):
    assert roles("rock,ice,snow", glacier_class="snow") == ClassRoles((3,))
    assert "'ice' does not count as glacier" in caplog.text


def test_an_inventory_counts_snow_once_it_is_told(tmp_path):
    legend = legend_tag((0, "rock", None), (1, "ice", None), (2, "snow", None), (9, "fill", None))
    values = np.repeat(np.uint8([0, 1, 2]), 400).reshape(60, 20)
    path = save(tmp_path / "map.tif", values, tags=legend, nodata=9)
    dem = save(tmp_path / "dem.tif", np.full(values.shape, 3000, "float32"))
    with pytest.raises(InputError, match="whether 'snow' should"):
        make_inventory(path, tmp_path / "out", dem=dem)
    result = make_inventory(path, tmp_path / "out", dem=dem, glacier_class=["ice", "snow"])
    assert result.glaciers["area_km2"].tolist() == [0.08]
