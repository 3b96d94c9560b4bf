"""Raster and vector files."""
