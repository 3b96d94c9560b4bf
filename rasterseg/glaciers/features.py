"""Bands that tell a pixel's context: terrain, illumination, spectral indices and texture."""

from rasterseg.features.table import Features
from rasterseg.mapping.features import add_features, available_features

__all__ = ["Features", "add_features", "available_features"]
