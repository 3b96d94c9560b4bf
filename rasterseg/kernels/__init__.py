"""Numba kernels: arrays and scalars only. They release the GIL and validate nothing."""
