"""Read windows of raster files, on any grid."""
