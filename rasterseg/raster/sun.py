"""Where the sun stands."""

from datetime import UTC, datetime
from math import asin, atan2, cos, degrees, radians, sin
from typing import NamedTuple

from rasterseg.raster.geodesy import lon_lat
from rasterseg.raster.grid import Grid

_J2000 = datetime(2000, 1, 1, 12, tzinfo=UTC)


class Sun(NamedTuple):
    """Degrees clockwise from true north, and above the horizon."""

    azimuth: float
    elevation: float


def sun_position(moment: datetime, longitude: float, latitude: float) -> Sun:
    """The sun by the almanac's short formulas, without refraction. A bare time is UTC."""
    days, anomaly = _orbit(moment)
    ecliptic = radians(280.460 + 0.9856474 * days + 1.915 * sin(anomaly) + 0.02 * sin(2 * anomaly))
    tilt = radians(23.439 - 4e-7 * days)
    declination = asin(sin(tilt) * sin(ecliptic))
    ascension = atan2(cos(tilt) * sin(ecliptic), cos(ecliptic))
    hour = radians(280.46061837 + 360.98564736629 * days + longitude) - ascension
    phi = radians(latitude)
    east = -cos(declination) * sin(hour)
    north = sin(declination) * cos(phi) - cos(declination) * sin(phi) * cos(hour)
    up = sin(declination) * sin(phi) + cos(declination) * cos(phi) * cos(hour)
    return Sun(round(degrees(atan2(east, north)) % 360, 3), round(degrees(asin(up)), 3))


def sun_over(grid: Grid, moment: datetime | None) -> Sun | None:
    """The sun at the centre of a grid, if time and place are known."""
    place = None if moment is None else centre_degrees(grid)
    return sun_position(moment, *place) if moment and place else None


def centre_degrees(grid: Grid) -> tuple[float, float] | None:
    """The longitude and latitude of a grid's centre."""
    if not grid.on_earth:
        return None
    longitude, latitude = lon_lat(grid, grid.shape[0] / 2, grid.shape[1] / 2)
    return (float(longitude), float(latitude)) if abs(latitude) <= 90 else None


def sun_distance(moment: datetime) -> float:
    """In astronomical units."""
    _, anomaly = _orbit(moment)
    return 1.00014 - 0.01671 * cos(anomaly) - 0.00014 * cos(2 * anomaly)


def _orbit(moment: datetime) -> tuple[float, float]:
    """The days since J2000, and the Earth's mean anomaly."""
    days = (moment.replace(tzinfo=moment.tzinfo or UTC) - _J2000).total_seconds() / 86400
    return days, radians(357.528 + 0.9856003 * days)
