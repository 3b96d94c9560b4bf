"""The commands that learn models and draw maps."""

from typing import Any

import click

from rasterseg.cli.options import command, overwrite, perform
from rasterseg.declarations import take
from rasterseg.options import (
    DecisionOptions,
    InferenceOptions,
    LabelOptions,
    Options,
    SaveOptions,
    SceneOptions,
)

_images = click.argument("images", nargs=-1, required=True, metavar="IMAGE...")
_labels = click.option("--labels", metavar="FILE", help="Training labels: raster or vectors.")
_classes = click.option("--classes", type=int, metavar="N", help="Find N classes, without labels.")
_map = click.option("-o", "--output", required=True, metavar="FILE", help="The map: .tif or .zarr.")


@command(SceneOptions, LabelOptions, Options, InferenceOptions, DecisionOptions, SaveOptions)
@_images
@_labels
@_classes
@click.option("--model", metavar="FILE", help="Apply a saved model.")
@_map
@overwrite
def segment(output: str, **given: Any) -> None:
    """Map a scene, from labels, a number of classes or a saved model.

    IMAGE... are the bands of one acquisition, in any number of files.
    """
    from rasterseg.jobs.segmentation import Job, Segmentation

    outputs = {"labels": output} | take(given, SaveOptions)
    perform(Segmentation(Job.of(**given), outputs))


@command(SceneOptions, LabelOptions, Options, InferenceOptions)
@_images
@_labels
@_classes
@click.option("-o", "--output", required=True, metavar="FILE", help="The model, as JSON.")
@overwrite
def fit(output: str, **given: Any) -> None:
    """Learn a model, for `segment --model`."""
    from rasterseg.jobs.segmentation import Job, Segmentation

    perform(Segmentation(Job.of(**given), {"model": output}))


@command(
    InferenceOptions,
    DecisionOptions,
    SaveOptions,
    without=("pin_labels", "save_shading", "save_model"),
)
@click.argument("images", nargs=-1, required=True, metavar="PROBABILITIES...")
@_map
@click.option("--guide", multiple=True, metavar="IMAGE", help="Smooth less across its edges.")
@click.option("--class-names", metavar="A,B,...", help="Names, in band order.")
@overwrite
def smooth(output: str, **given: Any) -> None:
    """Turn any classifier's probabilities into a coherent map."""
    from rasterseg.jobs.segmentation import Job, Smoothing

    outputs = {"labels": output} | take(given, SaveOptions)
    perform(Smoothing(Job.of(**given), outputs))
