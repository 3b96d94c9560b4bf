"""A fitted model, its file, and its work on one tile in NumPy."""
