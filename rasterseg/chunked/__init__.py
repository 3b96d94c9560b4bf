"""Dask plumbing: chunk plans, halos and bounded execution. No maths."""
