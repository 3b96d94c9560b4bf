"""Regions of a raster: their runs, polygons and statistics."""
