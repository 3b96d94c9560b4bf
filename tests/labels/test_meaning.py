"""Classes keep their names and values on the way from a user's files."""

import json

import numpy as np
import pyogrio
import pytest
import rasterio.shutil
import shapely
import xarray as xr
from numpy.testing import assert_array_equal
from pyproj import Transformer
from support.input_files import NORTH, UTM, WEST, box, legend_tag, noise, save, save_features

from rasterseg import InputError, evaluate, open_labels, open_map, open_scene, smooth, write
from rasterseg.io.vectors import read_features
from rasterseg.io.xarrays import grid_of
from rasterseg.labels.maps import open_probabilities

CODES = np.repeat(np.uint8([[1, 2, 3]]), 20, axis=1).repeat(40, axis=0)
SHARES = np.float32([(value == CODES) * 0.7 + 0.1 for value in (1, 2, 3)])
BOXES = [box(top, top + 5, left, left + 5) for left in (5, 25, 45) for top in (5, 25)]
NAMES = ["water", "water", "forest", "forest", "rock", "rock"]
TO_DEGREES = Transformer.from_crs(UTM, "EPSG:4326", always_xy=True).transform
IN_DEGREES = shapely.transform(BOXES, TO_DEGREES, interleaved=False)


@pytest.fixture
def scene(tmp_path):
    return open_scene(save(tmp_path / "scene.tif", noise(CODES.shape)))


def names_of_boxes(labels):
    codes = labels.codes.compute()[7::20, 7::20].T.ravel()
    return [labels.legend[code - 1].name for code in codes]


def test_codes_are_not_matched_with_the_order_of_names(tmp_path):
    theirs = save(tmp_path / "theirs.tif", CODES)
    names = save_features(tmp_path / "a.gpkg", BOXES, cover=NAMES)
    both = save_features(tmp_path / "b.gpkg", BOXES, cover=NAMES, code=[1, 1, 2, 2, 3, 3])
    assert evaluate(theirs, both, label_field="cover").accuracy == 1
    tags = legend_tag((1, "forest", None), (2, "rock", None), (3, "water", None))
    ours = save(tmp_path / "ours.tif", np.uint8([0, 3, 1, 2])[CODES], tags=tags)
    assert evaluate(ours, names).accuracy == 1
    dissolved = save_features(tmp_path / "c.gpkg", BOXES[::2], cover=NAMES[::2], id=[3, 1, 2])
    with pytest.raises(InputError, match="nothing ties them"):
        evaluate(theirs, dissolved, label_field="cover")
    for pair in (theirs, names), (ours, theirs):
        with pytest.raises(InputError, match="theirs.tif: .* nothing ties them to the names"):
            evaluate(*pair)


def test_two_ways_of_counting_are_pointed_out(tmp_path):
    result = evaluate(save(tmp_path / "a.tif", CODES), save(tmp_path / "b.tif", CODES + 1))
    assert "the reference's 4 is the map's 3" in result.notes[0]


def table_xml(*fields):
    columns = "".join(
        f"<FieldDefn><Name>{name}</Name><Type>{kind}</Type><Usage>{use}</Usage></FieldDefn>"
        for name, kind, use in fields
    )
    rows = "".join(
        f'<Row index="{i}"><F>#00ff00</F><F>{value}</F><F>{name}</F></Row>'
        for i, (value, name) in enumerate([(3, "rock"), (1, "water"), (2, "forêt")])
    )
    table = f"<GDALRasterAttributeTable>{columns}{rows}</GDALRasterAttributeTable>"
    return f'<PAMDataset><PAMRasterBand band="1">{table}</PAMRasterBand></PAMDataset>'


@pytest.mark.parametrize("kind", ["marked", "unmarked", "ArcGIS", "Erdas", "in the GeoTIFF"])
def test_attribute_tables_name_the_classes(tmp_path, kind):
    path = save(tmp_path / "a.tif", CODES)
    if kind == "ArcGIS":
        columns = [np.int32([3, 1, 2]), np.ones(3), np.array(["rock", "water", "forêt"], object)]
        pyogrio.raw.write(
            f"{path}.vat.dbf",
            None,
            columns,
            ["Value", "Count", "Landuse"],
            driver="ESRI Shapefile",
            encoding="UTF-8",
        )
    else:
        uses = (0, 0) if kind == "unmarked" else (5, 2)
        text = table_xml(("Colour", 2, 0), ("Value", 0, uses[0]), ("Type", 2, uses[1]))
        (tmp_path / "a.tif.aux.xml").write_text(text, "utf-8")
    if kind in ("Erdas", "in the GeoTIFF"):
        copy = tmp_path / ("b.img" if kind == "Erdas" else "b.tif")
        rasterio.shutil.copy(path, copy)
        path = copy
    assert open_map(path).class_names == ["water", "forêt", "rock"]


@pytest.mark.parametrize("way", ["option", "descriptions", "coordinate"])
@pytest.mark.parametrize("values", [(0, 1, 2), (30, 10, 255)])
def test_classes_named_by_numbers_have_those_values(tmp_path, way, values):
    texts = list(map(str, values))
    described = {"descriptions": texts} if way == "descriptions" else None
    source = save(tmp_path / "p.tif", SHARES, properties=described)
    if way == "coordinate":
        source = xr.DataArray(SHARES, {"class": list(values)}, ("class", "y", "x"))
    result = smooth(source, class_names=texts if way == "option" else None)
    write(result.labels, tmp_path / "map.tif")
    assert_array_equal(open_map(tmp_path / "map.tif"), np.array([0, *values])[CODES])


def test_a_map_whose_names_are_numbers_is_scored_by_them(tmp_path):
    tags = legend_tag((1, "0", None), (2, "1", None), (3, "2", None))
    truth = save(tmp_path / "truth.tif", CODES - 1, nodata=255)
    assert evaluate(save(tmp_path / "a.tif", CODES, tags=tags), truth).accuracy == 1


def test_numbers_among_names_keep_their_values(tmp_path, scene):
    path = save_features(tmp_path / "a.gpkg", BOXES[:3], cover=["20", "3", "water"])
    legend = open_labels(path, scene).legend
    assert [(c.value, c.name) for c in legend] == [(1, "water"), (3, "3"), (20, "20")]


@pytest.mark.parametrize("names", [["water", "forest", "rock"], ["1", "2", "3"]])
def test_probabilities_keep_their_classes_in_any_order(tmp_path, names):
    first = smooth(save(tmp_path / "p.tif", SHARES), class_names=names).probabilities
    write(first, tmp_path / "first.tif")
    with rasterio.open(tmp_path / "first.tif") as file:
        properties = {"descriptions": [file.descriptions[i] for i in (2, 0, 1)]}
        turned = save(
            tmp_path / "b.tif", SHARES[[2, 0, 1]], tags=file.tags(), properties=properties
        )
    for source in first.isel({"class": [2, 0, 1]}), turned:
        labels = smooth(source).labels
        assert_array_equal(labels, CODES)
        assert dict(zip(labels.class_values, labels.class_names, strict=True)) == dict(
            enumerate(names, 1)
        )
        assert evaluate(labels, CODES, probabilities=source).calibration.brier < 0.1


@pytest.mark.parametrize(
    "image",
    [
        np.random.default_rng(0).normal(12000, 1500, (90, 90)).astype("u2"),
        np.random.default_rng(0).uniform(900, 7000, (90, 90)).astype("i2"),
        np.random.default_rng(0).uniform(50, 180, (90, 90)).astype("u1"),
        (noise((90, 90)) * 2 + np.uint16([8000, 9000, 15000])[:, None, None]),
        (noise((90, 90)) / 1000 + np.float32([0.1, 0.2, 0.3])[:, None, None]),
    ],
)
def test_an_image_is_not_taken_for_probabilities(tmp_path, image):
    with pytest.raises(InputError, match="classify an image"):
        smooth(save(tmp_path / "a.tif", image))


@pytest.mark.parametrize(("scale", "dtype"), [(100, "u1"), (1000, "i2"), (10000, "u2")])
@pytest.mark.parametrize(("mean", "spread"), [(-2, 1), (-1, 1), (1.5, 1), (2, 1.5), (0, 3)])
def test_lopsided_probabilities_are_no_image(tmp_path, scale, dtype, mean, spread):
    logits = np.random.default_rng(0).normal(mean, spread, (90, 90))
    stored = np.round(scale / (1 + np.exp(-logits))).astype(dtype)
    assert (open_probabilities(save(tmp_path / "a.tif", stored)).sum("band") == scale).all()


def kml(path, folders, names):
    text = ""
    for folder in dict.fromkeys(folders):
        text += f"<Folder><name>{folder}</name>"
        for index in np.flatnonzero(np.array(folders) == folder):
            ring = " ".join(f"{x},{y}" for x, y in IN_DEGREES[index].exterior.coords)
            text += f"<Placemark><name>{names[index]}</name><Polygon><outerBoundaryIs><LinearRing>"
            text += f"<coordinates>{ring}</coordinates></LinearRing></outerBoundaryIs></Polygon>"
            text += "</Placemark>"
        text += "</Folder>"
    root = '<kml xmlns="http://www.opengis.net/kml/2.2">'
    path.write_text(
        f"{root}<Document><Folder><name>all</name>{text}</Folder></Document></kml>", "utf-8"
    )
    return path


@pytest.mark.parametrize(
    ("folders", "names"),
    [
        (NAMES, ["Polygon 1", "Polygon 2"] * 3),
        (NAMES, ["Untitled Polygon", "Untitled Placemark"] * 3),
        (NAMES, ["Polygone sans titre"] * 6),
        (NAMES, [""] * 6),
        (NAMES, ["w1", "w2", "f1", "f2", "r1", "r2"]),
        (["wet"] * 2 + ["dry"] * 4, NAMES),
    ],
)
def test_the_classes_of_a_kml_file_are_its_folders_or_its_names(tmp_path, scene, folders, names):
    assert names_of_boxes(open_labels(kml(tmp_path / "a.kml", folders, names), scene)) == NAMES


def test_a_kml_file_that_could_mean_either_is_refused(tmp_path, scene):
    path = kml(tmp_path / "a.kml", NAMES, ["pond", "river", "oaks", "pines", "cliff", "scree"])
    with pytest.raises(InputError, match="one of: Name, folder"):
        open_labels(path, scene)
    assert names_of_boxes(open_labels(path, scene, label_field="folder")) == NAMES


@pytest.mark.parametrize(
    ("folders", "names", "field"),
    [
        (NAMES, ["1", "2"] * 3, "folder"),
        (NAMES, ["north", "south"] * 3, "folder"),
        (["north", "south"] * 3, NAMES, "Name"),
        (list("abcdef"), NAMES, "Name"),
    ],
)
def test_names_that_recur_in_folders_need_a_choice(tmp_path, scene, folders, names, field):
    path = kml(tmp_path / "a.kml", folders, names)
    with pytest.raises(InputError, match="one of: Name, folder"):
        open_labels(path, scene)
    assert names_of_boxes(open_labels(path, scene, label_field=field)) == NAMES


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize(("title", "name"), [("cover", "forêt"), ("espèce", "pin")])
def test_a_table_in_another_encoding_is_told_so(tmp_path, scene, encoding, title, name):
    (tmp_path / "a.csv").write_text(f"x;y;{title}\r\n{WEST + 5};{NORTH - 5};{name}", encoding)
    with pytest.raises(InputError, match="its text is not UTF-8; save it as UTF-8"):
        open_labels(tmp_path / "a.csv", scene)


def test_a_table_from_earth_engine(tmp_path, scene):
    shapes = [json.dumps({"geodesic": False} | shape.__geo_interface__) for shape in IN_DEGREES]
    quoted = [shape.replace('"', '""') for shape in shapes]
    rows = [f'1_{i},{name},"{quoted[i]}"' for i, name in enumerate(NAMES)]
    (tmp_path / "a.csv").write_text("\n".join(["system:index,cover,.geo", *rows]))
    assert names_of_boxes(open_labels(tmp_path / "a.csv", scene)) == NAMES


def test_a_table_is_utf8_in_any_locale(tmp_path, scene, monkeypatch):
    monkeypatch.setattr("locale.getpreferredencoding", lambda *_: "cp1252")
    (tmp_path / "a.csv").write_text(f"x,y,cover\n{WEST + 5},{NORTH - 5},forêt", "utf-8")
    assert open_labels(tmp_path / "a.csv", scene).legend[0].name == "forêt"


def test_a_shapefile_without_cpg_is_utf8(tmp_path, scene):
    path, names = tmp_path / "a.shp", ["água", "água", "forêt", "forêt", "roche", "roche"]
    for encoding in "UTF-8", "CP1252":
        columns = [np.array(names, object), np.array(NAMES, object)]
        layout = {"crs": UTM, "geometry_type": "Polygon", "encoding": encoding}
        pyogrio.raw.write(path, shapely.to_wkb(BOXES), columns, ["espèce", "cover"], **layout)
        assert names_of_boxes(open_labels(path, scene, label_field="espèce")) == names
        path.with_suffix(".cpg").unlink()
        assert names_of_boxes(open_labels(path, scene, label_field="cover")) == NAMES
        if encoding == "UTF-8":
            assert names_of_boxes(open_labels(path, scene, label_field="espèce")) == names
    for field in "espèce", "esp\ufffdce":
        with pytest.raises(InputError, match=r"\.cpg file"):
            open_labels(path, scene, label_field=field)


def test_of_glims_only_the_newest_ice_is_burnt(tmp_path, scene):
    path = save_features(
        tmp_path / "glims.gpkg",
        [box(0, 40, 0, 30), box(0, 30, 0, 30), box(5, 10, 5, 10), box(30, 35, 0, 10)],
        line_type=["glac_bound", "glac_bound", "intrnl_rock", "pro_lake"],
        glac_id=["G1"] * 4,
        src_date=["1970-08-01", *["2015-08-01"] * 3],
    )
    expected = np.zeros(CODES.shape, bool)
    expected[:30, :30], expected[5:10, 5:10] = True, False
    assert_array_equal(open_labels(path, scene, background="rock").codes == 2, expected)
    assert_array_equal(open_scene(tmp_path / "scene.tif", mask=path)[0].isnull(), expected)


@pytest.mark.parametrize("driver", ["GTiff", "GPKG", "ENVI"])
def test_a_raster_is_not_vectors(tmp_path, scene, driver):
    path = save(tmp_path / f"a.{driver.lower()}", CODES, driver=driver)
    with pytest.raises(InputError, match="is a raster, but vectors are needed"):
        read_features(path, grid_of(scene))
