"""Share a map's ice among glaciers, and measure each one's area and margin."""

from functools import cached_property, partial

import numpy as np
import pandas as pd
import shapely
import xarray as xr
from scipy.spatial import KDTree

from rasterseg.glaciers.outlines import rasterized
from rasterseg.glaciers.roles import ClassRoles, Cover
from rasterseg.io.xarrays import grid_of
from rasterseg.raster.geodesy import true_areas, true_sides, uniform_area
from rasterseg.raster.grid import Grid
from rasterseg.zonal.run_length import Contacts, Runs, encode, expanded

MIN_AREA_KM2 = 0.01
# How far off a margin may be, in pixels. Debris looks like the moraine beside it.
CLEAN_BUFFER = 0.5
DEBRIS_BUFFER = 1.0
CUT_FLAGS = ["cut_by_edge", "cut_by_cloud"]
_ROUNDS = 16
# Further than any two pixels are apart, so that one tree can search each piece of ice by itself.
_APART = 1e9


class CoverRuns:
    """A map under old outlines. Every array has one entry per run."""

    def __init__(self, grid: Grid, runs: Runs) -> None:
        self.grid = grid
        self.runs = runs
        # The owner is the old outline, from 1, or 0.
        self.owner, self.cover = np.divmod(runs.values, len(Cover))
        self.observed = self.cover >= Cover.BARE

    @cached_property
    def pixel_km2(self) -> np.ndarray:
        if (area := uniform_area(self.grid)) is not None:
            return np.full(len(self.cover), area / 1e6)
        rows, columns = self.runs.locate(self.runs.starts)
        return true_areas(self.grid, rows + 0.5, columns + self.runs.lengths / 2) / 1e6

    @cached_property
    def km2(self) -> np.ndarray:
        return self.pixel_km2 * self.runs.lengths

    @cached_property
    def footprint(self) -> shapely.Geometry:
        """The hull of the observed pixels, in columns and rows. Scenes lie askew in their files."""
        seen = self.observed
        rows, left = self.runs.locate(self.runs.starts[seen])
        first = np.diff(rows, prepend=-1) > 0
        last = np.diff(rows, append=self.grid.shape[0]) > 0
        x = np.concatenate([left[first], (left + self.runs.lengths[seen])[last]])
        y = np.concatenate([rows[first], rows[last]])
        return shapely.multipoints(np.c_[np.tile(x, 2), np.append(y, y + 1)]).convex_hull

    def is_cloud(self, positions: np.ndarray) -> np.ndarray:
        """Whether unobserved pixels lie well within the footprint, as cloud does."""
        rows, columns = self.runs.locate(positions)
        return shapely.contains_xy(self.footprint.buffer(-2), columns + 0.5, rows + 0.5)


def _packed(classes: ClassRoles, values: np.ndarray, owners: np.ndarray | int = 0) -> np.ndarray:
    return classes.cover(values) + len(Cover) * np.asarray(owners, np.int64)


def find_glaciers(
    labels: xr.DataArray, classes: ClassRoles, outlines: np.ndarray, min_area: float
) -> tuple[CoverRuns, np.ndarray, pd.DataFrame]:
    """A map's runs, each one's glacier (0 for none, the outlines, then new ice), and the areas."""
    grid = grid_of(labels)
    owners = [rasterized(outlines, grid, labels.data.chunks)] if len(outlines) else []
    runs = encode([labels.data, *owners], partial(_packed, classes))
    mapped, zone = _extend(CoverRuns(grid, runs))
    body = large_bodies(mapped, mapped.cover >= Cover.ICE, min_area)
    zone[body == 0] = 0
    new = (body > 0) & (zone == 0)
    zone[new] = len(outlines) + 1 + np.unique(body[new], return_inverse=True)[1]
    bare = mapped.observed & (mapped.cover < Cover.ICE)  # Divides are ice, so they are no margin.
    return mapped, zone, measure(mapped, zone, max(len(outlines), zone.max()), bare)


def large_bodies(mapped: CoverRuns, chosen: np.ndarray, min_area: float) -> np.ndarray:
    """Number the connected bodies from 1, and give 0 to those known to be under `min_area`."""
    body = mapped.runs.components(chosen)
    kept = reaches(np.bincount(body, mapped.km2), min_area)
    # What shows beside a cloud or the edge may be the tip of something large.
    here, there, _, _ = mapped.runs.contacts
    kept[body[here[~mapped.observed[there]]]] = True
    return np.where(chosen & kept[body], body + 1, 0)


def reaches(areas: np.ndarray, min_area: float) -> np.ndarray:
    """Whether areas are at least `min_area`, with some slack for the rounding of their sums."""
    return (areas > 0) & (areas >= min_area * (1 - 1e-9))


def measure(mapped: CoverRuns, zone: np.ndarray, count: int, beyond: np.ndarray) -> pd.DataFrame:
    """Areas and flags of zones 1 to `count`. The runs flagged in `beyond` are outside all."""

    def total(weights: np.ndarray, zones: np.ndarray = zone) -> np.ndarray:
        return np.bincount(zones, weights, count + 1)[1:].astype(float)

    debris = mapped.cover == Cover.DEBRIS
    buffer = np.where(debris, DEBRIS_BUFFER, CLEAN_BUFFER)
    margin = mapped.runs.perimeters(zone > 0, beyond) * mapped.pixel_km2
    contacts = mapped.runs.contacts
    cut = contacts.where((zone[contacts.here] > 0) & ~mapped.observed[contacts.there])
    in_file = mapped.cover[cut.there] != Cover.OUTSIDE
    cloud = in_file & mapped.is_cloud(cut.start + cut.length // 2)
    return pd.DataFrame(
        {
            "area_km2": total(mapped.km2),
            "area_err_km2": total(margin * buffer),
            "debris_km2": total(np.where(debris, mapped.km2, 0)),
            "cut_by_edge": total(~cloud, zone[cut.here]) > 0,
            "cut_by_cloud": total(cloud, zone[cut.here]) > 0,
        },
        index=np.arange(1, count + 1),
    )


def _extend(mapped: CoverRuns) -> tuple[CoverRuns, np.ndarray]:
    """Give ice outside the outlines to the nearest glacier that it is connected to."""
    across, down = true_sides(mapped.grid)
    zone = np.where(mapped.cover >= Cover.ICE, mapped.owner, 0)
    for remaining in reversed(range(_ROUNDS)):
        runs = mapped.runs
        loose = (mapped.cover >= Cover.ICE) & (zone == 0)
        piece = runs.components(loose)
        seeds = runs.contacts.where(loose[runs.contacts.here] & (zone[runs.contacts.there] > 0))
        highest = np.zeros(len(zone), np.int64)
        np.maximum.at(highest, piece[seeds.here], zone[seeds.there])
        disputed = np.zeros(len(zone), bool)
        disputed[piece[seeds.here][zone[seeds.there] != highest[piece[seeds.here]]]] = True
        zone = np.where(loose, highest[piece], zone)
        if not disputed.any():
            break
        seeds = seeds.where(disputed[piece[seeds.here]])
        cuts, winners = _divide(runs, piece, disputed[piece], seeds, zone, down / across)
        starts = np.union1d(runs.starts, cuts)
        parent = runs.index(starts)
        mapped = CoverRuns(mapped.grid, Runs(runs.shape, starts, runs.values[parent]))
        zone = zone[parent]
        zone[mapped.runs.index(cuts)] = winners
        # The straight way to a glacier may cross rock. Ice that this has cut off is shared again.
        part = mapped.runs.components(zone)
        stranded = (zone > 0) & (np.bincount(part, mapped.owner > 0)[part] == 0)
        if not (stranded.any() and remaining):
            break
        zone[stranded] = 0
    return mapped, zone


def _divide(
    runs: Runs,
    piece: np.ndarray,
    disputed: np.ndarray,
    seeds: Contacts,
    zone: np.ndarray,
    row_height: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The positions in disputed runs from which another glacier is nearest, and that glacier."""

    def points(positions: np.ndarray, pieces: np.ndarray) -> np.ndarray:
        rows, columns = runs.locate(positions)
        return np.column_stack([rows * row_height, columns, pieces * _APART])

    which, positions = expanded(seeds.start, seeds.length)
    tree = KDTree(points(positions, piece[seeds.here][which]))
    glacier = zone[seeds.there][which]

    def nearest(positions: np.ndarray) -> np.ndarray:
        return tree.query(points(positions, piece[runs.index(positions)]))[1]

    left = runs.starts[disputed]
    right = left + runs.lengths[disputed] - 1
    spans = np.stack([left, right, nearest(left), nearest(right)])
    found = [(left, glacier[spans[2]])]
    # The pixels nearest to one seed form a convex set, so only unlike ends need a look between.
    while (spans := spans[:, spans[2] != spans[3]]).size:
        close = spans[1] - spans[0] == 1
        border = close & (glacier[spans[2]] != glacier[spans[3]])
        found.append((spans[1, border], glacier[spans[3, border]]))
        left, right, at_left, at_right = spans[:, ~close]
        middle = (left + right) // 2
        at_middle = nearest(middle)
        spans = np.hstack(
            [[left, middle, at_left, at_middle], [middle, right, at_middle, at_right]]
        )
    cuts, winners = map(np.concatenate, zip(*found, strict=True))
    return cuts, winners
