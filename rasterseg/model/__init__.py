"""The model on one tile, in NumPy: distributions, shading, statistics and decisions."""
