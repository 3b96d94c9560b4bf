"""Products as archives and users pass them on: Earth Engine's exports and HLS."""

import numpy as np
from support.input_files import save

MSI = ["B1", "B2", "B3", "B4", "B5", "B6", "B7", "B8", "B8A", "B9", "B10", "B11", "B12"]
# Reflectance in the order of MSI.
GROUND = {
    "water": (0.06, 0.05, 0.04, 0.03, 0.02, 0.02, 0.02, 0.015, 0.015, 0.01, 0.002, 0.02, 0.004),
    "forest": (0.04, 0.03, 0.05, 0.03, 0.08, 0.22, 0.28, 0.3, 0.31, 0.2, 0.002, 0.14, 0.06),
    "snow": (0.8, 0.85, 0.85, 0.85, 0.8, 0.8, 0.78, 0.75, 0.74, 0.3, 0.004, 0.06, 0.05),
    "desert": (0.13, 0.14, 0.21, 0.31, 0.34, 0.36, 0.38, 0.39, 0.4, 0.4, 0.2, 0.5, 0.45),
}
HLS_CODES = {
    "L30": {"B01": "B1", "B02": "B2", "B03": "B3", "B04": "B4", "B05": "B8A", "B06": "B11"}
    | {"B07": "B12", "B09": "B10"},
    "S30": {code if len(code) == 3 else f"B0{code[1]}": code for code in MSI},
}


def reflectance(*covers, codes=MSI):
    """Upright stripes of 20 pixels, in steps of 0.0001."""
    spectra = np.array([[GROUND[cover][MSI.index(code)] for cover in covers] for code in codes])
    image = np.repeat(spectra, 20, axis=1)[:, None] * np.ones((40, 1))
    return (image * np.random.default_rng(0).uniform(0.95, 1.05, image.shape)).round(4)


def counts(values, offset=0, dtype="uint16"):
    return np.rint(values * 1e4 + offset).astype(dtype)


def save_export(path, numbers, codes=MSI, **more):
    """`more` are further bands by name."""
    planes = [np.broadcast_to(plane, numbers.shape[1:]) for plane in more.values()]
    stack = np.stack([*numbers, *planes]).astype(numbers.dtype)
    return save(path, stack, properties={"descriptions": [*codes, *more]})


def save_hls(folder, mission, values, fmask=0, day=229):
    """From reflectance in the order of MSI. The ground is at 5 °C."""
    folder.mkdir(exist_ok=True)
    stem = folder / f"HLS.{mission}.T33TUN.2020{day}T100000.v2.0"
    bands = {code: counts(values[MSI.index(c)], 0, "i2") for code, c in HLS_CODES[mission].items()}
    tags = {"MEAN_SUN_AZIMUTH_ANGLE": "150.5", "MEAN_SUN_ZENITH_ANGLE": "40"}
    for code, numbers in bands.items():
        save(f"{stem}.{code}.tif", numbers, nodata=-9999, tags=tags, properties={"scales": [1e-4]})
    for code in ("B10", "B11") if mission == "L30" else ():
        celsius = np.full(values.shape[1:], 500, "i2")
        save(f"{stem}.{code}.tif", celsius, nodata=-9999, properties={"scales": [0.01]})
    for name, numbers in (("Fmask", fmask), ("SZA", 40)):
        save(f"{stem}.{name}.tif", np.broadcast_to(numbers, values.shape[1:]).astype("u1"))
    return folder
