"""The public API: xarray in, lazy xarray out; validation, names and CRS."""
