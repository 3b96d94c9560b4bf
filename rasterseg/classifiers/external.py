"""External classifiers in the place of q. They see bands in their own units."""

from typing import Any, ClassVar

import msgspec
import numpy as np

# A probability of 0 comes from rounding or voting, so neighbours must be able to overrule it.
LEAST_PROBABILITY = 1e-4


class Given(msgspec.Struct, frozen=True):
    """The bands are the class probabilities, on any scale."""

    value_limit: ClassVar[float] = np.inf
    floor: float

    def log_likelihood(
        self, pixels: np.ndarray, segments: slice, partial: np.ndarray, out: np.ndarray
    ) -> None:
        """A class that is missing at an observed pixel has probability 0 there."""
        pixels[:, partial] = np.nan_to_num(pixels[:, partial])
        with np.errstate(invalid="ignore", divide="ignore"):
            np.divide(pixels, pixels.sum(0), out=out)
        np.log(np.maximum(out, np.float32(self.floor), out=out), out=out)


class Estimator(msgspec.Struct, frozen=True):
    """Any fitted object with `predict_proba`, as in scikit-learn."""

    value_limit: ClassVar[float] = np.inf
    estimator: Any

    def log_likelihood(
        self, pixels: np.ndarray, segments: slice, partial: np.ndarray, out: np.ndarray
    ) -> None:
        """Pixels that lack a band take their class from their neighbours alone."""
        complete = np.flatnonzero(~np.isnan(pixels).any(0))
        out[:] = np.nan
        out[:, partial] = 0
        if len(complete):
            probabilities = self.estimator.predict_proba(pixels.T[complete])
            out[:, complete] = np.log(np.maximum(probabilities, LEAST_PROBABILITY)).T
