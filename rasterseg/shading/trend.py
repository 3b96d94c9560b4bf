"""Weighted local-linear smoothing on a lattice.

Under the paper's priors a field flattens at borders and across gaps. That bias is what traps EM
at its start, so the start uses this smoother, which continues slopes instead.
"""

import numpy as np

_GLOBAL_SHARE = 1e-4  # of the whole lattice's plane, which takes over far from any data


def trend(values: np.ndarray, weights: np.ndarray, scale: float = np.inf) -> np.ndarray:
    """Fit (channel, y, x) under a Gaussian window of `scale` nodes; by default, one plane."""
    y, x = np.indices(weights.shape) / max(weights.shape)
    weights = weights / max(weights.mean(), 1e-300) + 1e-12
    powers = np.stack([np.ones_like(x), y, x, y * y, y * x, x * x])
    mass, *moments = _window_means(weights * powers, scale)
    at_y, at_x, yy, yx, xx = (moment / mass for moment in moments)
    # A little ridge leaves a slope at 0 where the data lie on one line.
    ridge = 1e-4 * min(scale / max(weights.shape), 0.3) ** 2
    yy = yy - at_y**2 + ridge
    yx = yx - at_y * at_x
    xx = xx - at_x**2 + ridge
    determinant = yy * xx - yx**2

    def fit(target: np.ndarray) -> np.ndarray:
        weighted = weights * target
        mean, with_y, with_x = _window_means(weighted * powers[:3, None], scale) / mass
        with_y, with_x = with_y - mean * at_y, with_x - mean * at_x
        along_y, along_x = xx * with_y - yx * with_x, yy * with_x - yx * with_y
        return mean + (along_y * (y - at_y) + along_x * (x - at_x)) / determinant

    first = fit(values)
    # Smoothing the residual once more takes out the bias at peaks (Tukey's twicing).
    return first if np.isinf(scale) else first + fit(values - first)


def _window_means(planes: np.ndarray, scale: float) -> np.ndarray:
    whole = planes.mean((-2, -1), keepdims=True)
    if np.isinf(scale):
        return whole
    for _ in range(2):
        length = planes.shape[-1]
        size = 1 << int(length + min(length, 5 * scale)).bit_length()
        offsets = np.minimum(np.arange(size), size - np.arange(size))
        window = np.exp(-0.5 * (offsets / scale) ** 2)
        spectrum = np.fft.rfft(planes, size) * np.fft.rfft(window / window.sum())
        planes = np.fft.irfft(spectrum, size)[..., :length].swapaxes(-1, -2)
    return planes + _GLOBAL_SHARE * whole
