"""Point out a class that a model all but leaves off its maps."""

import logging

import numpy as np

from rasterseg.learning.em import State
from rasterseg.learning.inputs import FitInputs
from rasterseg.model.tile import marginals
from rasterseg.raster.window import Window

log = logging.getLogger(__name__)

_LEAST_SHARE = 0.05  # of the map, against the class's share of the labels


def warn_of_lost_classes(inputs: FitInputs, state: State) -> None:
    """Map the sample's areas, but only if held-out labels of some class were mostly missed."""
    if not state.missed:
        return
    model, classes = state.model, len(state.model.classes)
    mapped, labelled = np.zeros((2, classes), int)
    for scene, tile in inputs.sample.areas:
        values = marginals(model, state.lattices[scene], tile.without_labels(), tile.window)
        values = np.add.reduceat(
            values[Window.of(tile.block.shape).slices], model.first_segment[:-1]
        )
        mapped += np.bincount(values.argmax(0)[values.any(0)], minlength=classes)
        if tile.codes is not None:
            labelled += np.bincount(tile.codes.ravel(), minlength=classes + 1)[1 : classes + 1]
    is_rare = mapped * labelled.sum() < _LEAST_SHARE * labelled * mapped.sum()
    lost = [model.classes[k].name for k in state.missed if is_rare[k] and mapped[k] <= labelled[k]]
    if lost:
        remedy = "label more of it, or use `prior_weight=0` and less smoothing"
        log.warning("the map all but lacks %s; %s", ", ".join(lost), remedy)
