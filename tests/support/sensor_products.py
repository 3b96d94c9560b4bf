"""Products of ASTER, Landsat and Sentinel-2, built from their specifications.

Each builder takes counts by band code, such as {"1": ..., "3N": ..., "13": ...}, each at the
band's own resolution. `aster_counts` makes them from reflectance and kelvin.
"""

from datetime import datetime

import numpy as np
import rasterio
from affine import Affine
from support.input_files import save

CRS, WEST, NORTH = "EPSG:32645", 480_000, 3_100_020
SUN = (152.0, 44.0)
ASTER_MOMENT = datetime(2004, 10, 30, 4, 35)
ASTER_TELESCOPES = {
    "VNIR": (15, ["1", "2", "3N"]),
    "SWIR": (30, ["4", "5", "6", "7", "8", "9"]),
    "TIR": (90, ["10", "11", "12", "13", "14"]),
}
# Radiance per count at normal gain, then irradiance or the wavelength in micrometres.
ASTER_BANDS = {
    "1": (1.688, 1848),
    "2": (1.415, 1549),
    "3N": (0.862, 1114),
    "4": (0.2174, 225.4),
    "5": (0.0696, 86.63),
    "6": (0.0625, 81.85),
    "7": (0.0597, 74.85),
    "8": (0.0417, 66.49),
    "9": (0.0318, 59.85),
    "10": (0.006882, 8.291),
    "11": (0.006780, 8.634),
    "12": (0.006590, 9.075),
    "13": (0.005693, 10.657),
    "14": (0.005225, 11.318),
}
ASTER_GAINS = dict.fromkeys(["01", "02", "3N", "04", "05", "06", "07", "08", "09"], "NOR")


def aster_counts(values, moment=ASTER_MOMENT, sun=SUN):
    """Counts at normal gain, from reflectance or kelvin by code, all on the 15 m grid.

    NaN becomes fill. Coarse bands take every second or sixth pixel, so sides of 6n + 1 fit best.
    """
    distance = 1 - 0.01672 * np.cos(np.radians(0.9856 * (moment.timetuple().tm_yday - 4)))
    counts = {}
    for telescope, (metres, codes) in ASTER_TELESCOPES.items():
        for code in (code for code in codes if code in values):
            value = np.asarray(values[code], np.float32)[:: metres // 15, :: metres // 15]
            gain, constant = ASTER_BANDS[code]
            if telescope == "TIR":
                radiance = 1.191042e8 / constant**5 / np.expm1(14387.77 / constant / value)
            else:
                radiance = value * float(
                    constant * np.sin(np.radians(sun[1])) / np.pi / distance**2
                )
            top, dtype = (4095, "uint16") if telescope == "TIR" else (255, "uint8")
            counts[code] = np.nan_to_num(np.rint(radiance / gain + 1).clip(1, top)).astype(dtype)
    return counts


def aster_transform(metres, west=WEST, north=NORTH):
    """The centres of the telescopes' first pixels coincide."""
    return Affine(metres, 0, west - metres / 2, 0, -metres, north + metres / 2)


def save_aster(
    folder,
    counts,
    *,
    layout="bands",
    moment=ASTER_MOMENT,
    gains=ASTER_GAINS,
    sun=SUN,
    crs=CRS,
    corner=(WEST, NORTH),
    **profile,
):
    """Write the layout "bands", "telescopes" or "hdf". Without `gains` there is no metadata."""
    folder.mkdir(parents=True, exist_ok=True)
    version = 4 if layout == "bands" else 3
    stem = folder / f"AST_L1T_00{version}{moment:%m%d%Y%H%M%S}_20250101000000"
    if layout == "hdf":
        _save_granule(f"{stem}_1234.hdf", counts, gains, sun, int(crs[-2:]), corner)
        return folder
    for telescope, (metres, codes) in ASTER_TELESCOPES.items():
        present = [code for code in codes if code in counts]
        where = {"crs": crs, "transform": aster_transform(metres, *corner)} | profile
        if layout == "bands":
            for code in present:
                label = "03N" if code == "3N" else code.zfill(2)
                save(f"{stem}_{telescope}_B{label}.tif", counts[code], **where)
        elif present:
            _save_telescope(f"{stem}_1234_{telescope}.tif", counts, present, bool(gains), where)
    if layout == "bands" and gains:
        entries = {"ASTERGains": ", ".join(f"{band} {gain}" for band, gain in gains.items())}
        if sun:
            entries |= {"Solar_Azimuth_Angle": sun[0], "Solar_Elevation_Angle": sun[1]}
        items = "".join(
            f"<PSA>\n <PSAName>{name}</PSAName>\n <PSAValue>{value}</PSAValue>\n</PSA>\n"
            for name, value in entries.items()
        )
        stem.with_suffix(".xml").write_text(f"<GranuleMetaDataFile>{items}</GranuleMetaDataFile>")
    return folder


def _save_telescope(path, counts, codes, tagged, where):
    save(path, np.stack([counts[code] for code in codes]), **where)
    with rasterio.open(path, "r+") as dataset:
        for index, code in enumerate(codes if tagged else [], 1):
            gain = ASTER_BANDS[code][0]
            dataset.update_tags(index, RADIANCE_GAIN=gain, RADIANCE_BIAS=-gain)


def _save_granule(path, counts, gains, sun, zone, corner):
    from pyhdf.SD import SD, SDC

    (west, north), (rows, columns) = corner, counts["1"].shape
    entries = [("GAIN", f'("{band}", "{gain}")') for band, gain in (gains or {}).items()]
    entries += [
        ("SOLARDIRECTION", sun),
        ("UPPERLEFTM", (float(north), float(west))),
        ("LOWERRIGHTM", (north - 15.0 * (rows - 1), west + 15.0 * (columns - 1))),
        ("UTMZONENUMBER", zone),
    ]
    objects = "".join(
        f"  OBJECT = {key}\n    NUM_VAL = 2\n    VALUE = {value}\n  END_OBJECT = {key}\n\n"
        for key, value in entries
    )
    file = SD(path, SDC.WRITE | SDC.CREATE)
    setattr(file, "productmetadata.0", f"GROUP = ASTERGENERICMETADATA\n{objects}END_GROUP\nEND\n")
    for code, numbers in counts.items():
        kind = SDC.UINT8 if numbers.dtype == np.uint8 else SDC.UINT16
        field = file.create(f"ImageData{code}", kind, numbers.shape)
        field[:] = numbers
        field.endaccess()
    file.end()


def save_landsat(folder, counts, *, mission="LC08", level="L2SP", metadata=None):
    """Counts by suffix, such as "SR_B3" or "QA_PIXEL". `metadata` adds to the MTL file."""
    folder.mkdir(parents=True, exist_ok=True)
    stem = folder / f"{mission}_{level}_140041_20201029_20201106_02_T1"
    for suffix, numbers in counts.items():
        save(f"{stem}_{suffix}.TIF", numbers, crs=CRS, transform=Affine(30, 0, WEST, 0, -30, NORTH))
    entries = {
        "SPACECRAFT_ID": f'"LANDSAT_{mission[-1]}"',
        "DATE_ACQUIRED": "2020-10-29",
        "SUN_AZIMUTH": SUN[0],
        "SUN_ELEVATION": SUN[1],
    } | (metadata or {})
    lines = "".join(f"    {key} = {value}\n" for key, value in entries.items())
    (folder / f"{stem.name}_MTL.txt").write_text(f"GROUP = LANDSAT_METADATA_FILE\n{lines}END\n")
    return folder


def save_sentinel2(folder, counts, *, offset=-1000):
    """A SAFE folder in `folder`, from counts by suffix such as "B03_10m" or "SCL_20m"."""
    baseline = "0500" if offset else "0214"
    safe = folder / f"S2B_MSIL2A_20201029T044909_N{baseline}_R076_T45RVL_20230101T000000.SAFE"
    granule = safe / "GRANULE" / "L2A_T45RVL_A019000_20201029T045500"
    for suffix, numbers in counts.items():
        metres = int(suffix[-3:-1])
        path = granule / "IMG_DATA" / f"R{metres}m" / f"T45RVL_20201029T044909_{suffix}.jp2"
        path.parent.mkdir(parents=True, exist_ok=True)
        where = {"crs": CRS, "transform": Affine(metres, 0, WEST, 0, -metres, NORTH)}
        save(path, numbers, driver="JP2OpenJPEG", reversible="YES", quality=100, **where)
    offsets = "".join(
        f'<BOA_ADD_OFFSET band_id="{band}">{offset}</BOA_ADD_OFFSET>'
        for band in range(13)
        if offset
    )
    (safe / "MTD_MSIL2A.xml").write_text(
        '<Product><AOT_QUANTIFICATION_VALUE unit="none">1000.0</AOT_QUANTIFICATION_VALUE>'
        f'<BOA_QUANTIFICATION_VALUE unit="none">10000</BOA_QUANTIFICATION_VALUE>{offsets}</Product>'
    )
    (granule / "MTD_TL.xml").write_text(
        f'<Tile><Mean_Sun_Angle><ZENITH_ANGLE unit="deg">{90 - SUN[1]}</ZENITH_ANGLE>'
        f'<AZIMUTH_ANGLE unit="deg">{SUN[0]}</AZIMUTH_ANGLE></Mean_Sun_Angle></Tile>'
    )
    return safe
