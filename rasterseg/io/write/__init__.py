"""Write cloud-optimised GeoTIFFs and Zarr stores, chunk by chunk."""
