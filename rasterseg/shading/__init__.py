"""The shading's lattice, and solvers on it."""
