"""Write the files of 0.1.0/. This is run once, with the release whose formats it pins.

Run it in that folder, beside the two workflow files, with rasterseg 0.1.0 (commit a75755a).
Never make the files again with a later version: give that version a folder of its own.
"""

import json
import lzma
import os
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from rasterio.features import shapes
from scipy.ndimage import gaussian_filter

import rasterseg
from rasterseg.cli.main import run
from rasterseg.glaciers.features import add_features

SIDE, CRS, TRANSFORM = 128, "EPSG:32645", Affine(30, 0, 480_000, 0, -30, 3_100_000)
ROWS, COLUMNS = np.indices((SIDE, SIDE))
ACROSS = abs(COLUMNS % 64 - 32 + 4 * np.sin(ROWS / 14))
MODELS = {
    "gaussian": "--distribution gaussian --components 2 --shading none --dem inputs/dem.tif",
    "student": "--distribution student --components 24 --shading none --potts 1.5",
    "histogram": "--distribution histogram --shading none",
    "histogram-shaded": "--distribution histogram --shading shared --shading-prior bounded",
    "zero-mean": "--distribution zero-mean --shading segment",
    "shading-mean": "--distribution gaussian --shading shared --shading-estimate mean",
    "segments": "--segments forest=2,field=3 --pairwise inputs/pairwise.csv --shading none",
    "committee": "--distribution committee",
}
GLACIERS = "--dem inputs/dem.tif --outlines inputs/outlines.geojson --id-field code --nodata 0"
DATES = {2000: "2000-10-30T04:35", 2020: "2020-10-12T04:50"}
rng = np.random.default_rng(0)


def bumps(scale):
    field = gaussian_filter(rng.standard_normal((SIDE, SIDE)), scale)
    return (field - field.mean()) / field.std()


def save(name, values, dtype="uint8", **tags):
    values = values.reshape(-1, SIDE, SIDE).round().clip(0, np.iinfo(dtype).max).astype(dtype)
    profile = {"crs": CRS, "transform": TRANSFORM, "compress": "deflate", "dtype": dtype}
    with rasterio.open(f"inputs/{name}.tif", "w", "GTiff", SIDE, SIDE, len(values), **profile) as f:
        f.write(values)
        f.update_tags(**tags)


def save_polygons(name, inside):
    features = [
        {"type": "Feature", "properties": {"code": f"G{number}"}, "geometry": geometry}
        for number, (geometry, _) in enumerate(shapes(inside.view("u1"), inside, 4, TRANSFORM))
    ]
    crs = {"type": "name", "properties": {"name": CRS}}
    collection = {"type": "FeatureCollection", "crs": crs, "features": features}
    Path(f"inputs/{name}.geojson").write_text(json.dumps(collection))


def save_patches():
    """Two scenes of one ground, in small patches of three classes, each with its own shading."""
    truth = np.argmax([bumps(2.5) for _ in range(3)], 0)
    looks = np.array([[100, 122, 112], [110, 104, 128], [126, 112, 100]])
    for name in "ab":
        shading = 9 * bumps(20) + [3 * bumps(20) for _ in looks]
        noise = 10 * rng.standard_t(6, shading.shape)
        save(f"patches-{name}", (looks[:, truth] + shading + noise).clip(1, None))
    legend = [(10, "forest", "#1b7837"), (20, "field", "#dfc27d"), (40, "marsh", "#4393c3")]
    legend = [dict(zip(("value", "name", "color"), entry, strict=True)) for entry in legend]
    labels = np.array([10, 20, 40])[truth] * ((ROWS // 8 + COLUMNS // 8) % 3 == 0)
    save("training", labels, RASTERSEG_CLASSES=json.dumps(legend))
    save_polygons("mask", (ROWS < 9) & (COLUMNS < 14))
    Path("inputs/pairwise.csv").write_text(",forest,marsh\nmarsh,0.3,3\n")
    Path("inputs/loss.csv").write_text(",marsh\nfield,2\n")


def cover(retreat):
    """Rock, ice, debris and lake, from 0: two glaciers that retreat, of which one has debris."""
    glacier = (ACROSS < 15) & (ROWS > 5) & (100 - retreat > ROWS + ACROSS**2 / 20)
    debris = glacier & (ROWS > 50) & (COLUMNS < 64)
    return np.select([debris, glacier, np.hypot(ROWS - 116, ACROSS) < 8], [2, 1, 3])


def save_valleys():
    walls = np.maximum(ACROSS - 16, 0)
    heights = 5000 - 5 * np.minimum(ROWS, 104) + walls * (16 + 2 * bumps(3))
    save("dem", heights, "int16")
    save_polygons("outlines", np.isin(cover(0), (1, 2)))
    looks = np.array([[48, 140, 38, 44], [62, 110, 42, 10], [70, 20, 52, 8]])
    for year, retreat in ((2000, 3), (2020, 12)):
        # Patches of each class stray into its neighbours, so that the map has long, unsure edges.
        at = [(index + 2.5 * bumps(1.5)).round().clip(0, SIDE - 1) for index in (ROWS, COLUMNS)]
        clean = looks[:, cover(retreat)[tuple(np.int64(at))]]
        lit = gaussian_filter(1.0 * clean, (0, 1, 1)) * (1 + 0.1 * bumps(2)) + 4 * bumps(20)
        image = (lit + 7 * rng.standard_normal(lit.shape)).clip(1, None)
        if year == 2020:
            image[:, 20:28, 90:104] = 0
        save(f"valleys-{year}", image)


def command(line):
    assert run(line.split()) == 0, line


def make_models():
    for name, options in MODELS.items():
        command(
            f"segment inputs/patches-a.tif --labels inputs/training.tif {options} "
            f"--save-model models/{name}.json -o maps/{name}-a.tif"
        )
        if rasterseg.load_model(f"models/{name}.json").shading:
            command(f"segment inputs/patches-b.tif --model models/{name}.json -o maps/{name}-b.tif")

    student = "--distribution student --shading shared --components 1"
    for name, year, source in (
        ("glacier-student", 2000, student),
        ("glacier-student", 2020, "--model models/glacier-student.json"),
        ("glacier-committee", 2020, "--model monitoring/2000/model.json"),
    ):
        command(
            f"glaciers map inputs/valleys-{year}.tif --band-names green,nir,swir1 {GLACIERS} "
            f"--date {DATES[year]} {source} -o scratch"
        )
        for suffix in (".tif", ".tif.aux.xml"):
            Path(f"scratch/classes{suffix}").rename(f"maps/{name}-{year}{suffix}")
        if source == student:
            Path("scratch/model.json").rename(f"models/{name}.json")
        for path in Path("scratch").iterdir():
            path.unlink()
    Path("scratch").rmdir()

    stack = add_features(rasterseg.open_scene("inputs/patches-a.tif", dem="inputs/dem.tif"))
    model = rasterseg.fit(stack, "inputs/training.tif", distribution="committee")
    rasterseg.save_model(model, "models/features.json")
    rasterseg.write(rasterseg.segment(stack, model).labels, "maps/features-a.tif")


def main():
    for folder in ("inputs", "models", "maps"):
        Path(folder).mkdir()
    save_patches()
    save_valleys()
    for path in Path("inputs").iterdir():
        os.utime(path, (1_700_000_000, 1_700_000_000))
    # A workflow's maps record absolute paths. This one is the same on every Linux machine.
    command("run /proc/self/cwd/batch.toml")
    command("run /proc/self/cwd/monitoring.toml")
    command("glaciers change monitoring/2000 monitoring/2020 -o change")
    for name in ("change.gpkg", "report.html"):
        Path("change", name).unlink()
    make_models()

    # Git keeps no times, and the records of finished work depend on them.
    read = [*Path("inputs").iterdir(), Path("batch/model.json"), *Path("monitoring").glob("2*/*.*")]
    times = {path.as_posix(): path.stat().st_mtime_ns for path in sorted(read) if path.is_file()}
    Path("times.json").write_text(json.dumps(times, indent=1) + "\n")
    for path in list(Path().rglob("*.*")):  # The tests unpack these.
        if path.suffix in (".json", ".gpkg") and path.stat().st_size > 100_000:
            Path(f"{path}.xz").write_bytes(lzma.compress(path.read_bytes()))
            path.unlink()


if __name__ == "__main__":
    main()
