"""From marginals to what users get: labels, probabilities and measures of doubt."""

from collections.abc import Callable

import numpy as np

from rasterseg.kernels.pixelwise import most_probable, to_classes
from rasterseg.kernels.simd import aligned
from rasterseg.model.inference import calibrate
from rasterseg.model.model import Model
from rasterseg.raster.legend import label_dtype


def _margin(p: np.ndarray) -> np.ndarray:
    best, second = p[0].copy(), np.zeros_like(p[0])
    for plane in p[1:]:
        np.maximum(second, np.minimum(best, plane), out=second)
        np.maximum(best, plane, out=best)
    return best - second


def _entropy(p: np.ndarray) -> np.ndarray:
    nats = -(p * np.log(np.maximum(p, np.float32(1e-30)))).sum(0)
    return np.clip(nats / np.float32(np.log(len(p))), 0, 1)


MEASURES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "probabilities": lambda p: p,
    "confidence": lambda p: p.max(0),
    "margin": _margin,
    "entropy": _entropy,
}


def winners(values: np.ndarray) -> np.ndarray:
    """The row of each padded column's largest value, or the number of rows if all are 0."""
    index = aligned(values.shape[1:])
    most_probable(values, index)
    return index.astype(np.uint8)


def layout(model: Model, name: str) -> tuple[np.dtype, int | None]:
    """An output's type, and its number of layers if it has layers."""
    layers = {"probabilities": len(model.classes), "marginals": model.segments}
    dtype = label_dtype(model.classes) if name == "labels" else np.dtype(np.float32)
    return dtype, layers.get(name)


def decide(
    model: Model,
    loss: np.ndarray | None,
    marginals: np.ndarray,
    inside: tuple,
    outputs: dict[str, np.ndarray],
) -> None:
    """Fill `outputs` from the part `inside` of padded marginals, which are used up.

    The label has the least expected `loss[decided, true]` (equation 12 of Schlesinger and Flach);
    by default it is the most probable class (equation 13).
    """
    classes = len(model.classes)
    flat = marginals.reshape(len(marginals), -1)
    to_classes(flat, model.first_segment)
    merit = flat[:classes]
    if loss is None:  # Calibration changes no label, so labels alone go without it.
        index = winners(merit)
    if loss is not None or len(outputs) > 1:
        calibrate(merit, model.inference.sharpness, model.inference.curve)
    if loss is not None:
        # Positive wherever a pixel is observed, and summed in one order for every tile shape.
        gains = (loss.max() - loss + 0.01 * np.ptp(loss)).astype(np.float32)
        index = winners(np.stack([(row[:, None] * merit).sum(0) for row in gains]))
    index = index.reshape(marginals.shape[1:])[inside]
    dtype = outputs["labels"].dtype
    values = np.array([*(entry.value for entry in model.classes), np.iinfo(dtype).max], dtype)
    outputs["labels"][:] = values.take(index)
    if len(outputs) == 1:
        return
    # Rounding to multiples of 2 ** -20 drops digits that are only noise, and most of a file's size.
    flat[:classes] += np.float32(8)
    flat[:classes] -= np.float32(8)
    unobserved = index == classes
    for name in MEASURES.keys() & outputs:
        outputs[name][:] = MEASURES[name](marginals[:classes][inside])
        if unobserved.any():
            outputs[name][..., unobserved] = np.nan
