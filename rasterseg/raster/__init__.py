"""Plain values about rasters: windows, grids, metres on the ground, legends and nodata."""
