"""The public verbs: xarray in, lazy xarray out."""
