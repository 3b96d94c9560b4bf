"""Write the files of format-2/: a model of each shape that format 2 added, and its maps.

It was run once, in that folder. A later format gets a folder of its own.
"""

import lzma
from pathlib import Path

import rasterseg
from rasterseg.glaciers.features import Features

INPUTS = Path("../0.1.0/inputs")
FEATURES = Features(groups=("slope", "texture"), terrain_scales=(100,), texture_scales=(60,))
MODELS = {
    "features": {"distribution": "gaussian", "components": 1, "shading": "none"},
    "corrector": {"distribution": "committee", "shading": "shared", "shading_step": 16},
}

scenes = {
    which: rasterseg.open_scene(INPUTS / f"patches-{which}.tif", dem=INPUTS / "dem.tif")
    for which in "ab"
}
for name, options in MODELS.items():
    model = rasterseg.fit(scenes["a"], INPUTS / "training.tif", features=FEATURES, **options)
    path = Path(f"{name}.json")
    rasterseg.save_model(model.replace(class_roles={"lake": (40,)}), path)
    Path(f"{path}.xz").write_bytes(lzma.compress(path.read_bytes()))
    path.unlink()
    for which, scene in scenes.items():
        rasterseg.write(rasterseg.segment(scene, model).labels, f"{name}-{which}.tif")
        Path(f"{name}-{which}.tif.aux.xml").unlink()
