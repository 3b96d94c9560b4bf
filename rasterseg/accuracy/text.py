"""An evaluation as text for a terminal."""

from collections.abc import Sequence

from rasterseg.accuracy.measures import Calibration, Evaluation

_NONE = "-"


def format_evaluation(evaluation: Evaluation) -> str:
    """The whole report, without a final newline."""
    sections = [
        _summary(evaluation),
        _scores(evaluation),
        _confusion(evaluation),
        _areas(evaluation),
    ]
    if evaluation.calibration:
        sections.append(_calibration(evaluation.calibration))
    sections.append(list(evaluation.notes))
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _summary(evaluation: Evaluation) -> list[str]:
    boundary = evaluation.boundary
    left_out = evaluation.left_out
    lines = [
        f"Accuracy {_percent(evaluation.accuracy)} % on {evaluation.pixels:,} pixels; "
        f"mean IoU {_percent(evaluation.mean_iou)} %, mean F1 {_percent(evaluation.mean_f1)} %"
    ]
    if boundary.pixels:
        lines.append(
            f"Within {boundary.reach} pixels of a reference boundary: "
            f"{_percent(boundary.accuracy)} % on {boundary.pixels:,} pixels"
        )
    lines.append(
        f"Left out: {left_out.unlabelled:,} unlabelled, {left_out.set_valued:,} with several "
        f"permitted classes, {left_out.unobserved:,} unobserved in the map"
    )
    return lines


def _scores(evaluation: Evaluation) -> list[str]:
    rows = [["class", "map", "reference", "pixels", "precision %", "recall %", "F1 %", "IoU %"]]
    for score in evaluation.classes:
        value = _NONE if score.value is None else str(score.value)
        reference = _NONE if score.reference_name is None else score.reference_name
        if score.reference_name not in (None, str(score.reference_value)):
            reference += f" ({score.reference_value})"
        shares = map(_percent, (score.precision, score.recall, score.f1, score.iou))
        rows.append([score.name, value, reference, f"{score.reference_pixels:,}", *shares])
    weighted = " and weighted by area" if evaluation.sampling == "scattered" else ""
    return [f"Classes, matched by {evaluation.matched_by}{weighted}", *_table(rows)]


def _confusion(evaluation: Evaluation) -> list[str]:
    names = [score.name for score in evaluation.classes]
    rows = [["", *names]]
    for name, counts in zip(names, evaluation.confusion, strict=True):
        rows.append([name, *(f"{count:,}" for count in counts)])
    return ["Confusion (rows: reference, columns: map)", *_table(rows)]


def _areas(evaluation: Evaluation) -> list[str]:
    largest = max(score.mapped_area for score in evaluation.classes)
    decimals = 0 if evaluation.area_unit == "pixels" else 2 if largest >= 10 else 6
    rows = [["class", "mapped", "estimated", "+/- (95 %)"]]
    for score in evaluation.classes:
        estimate = score.estimated_area
        areas = (score.mapped_area, estimate and estimate.value, estimate and estimate.margin)
        rows.append([score.name, *(_NONE if a is None else f"{a:,.{decimals}f}" for a in areas)])
    lines = [f"Areas in {evaluation.area_unit} (Olofsson et al. 2014)", *_table(rows)]
    if overall := evaluation.estimated_accuracy:
        margin = "" if overall.margin is None else f" +/- {_percent(overall.margin)}"
        lines.append(f"Accuracy weighted by area: {_percent(overall.value)}{margin} %")
    return lines


def _calibration(calibration: Calibration) -> list[str]:
    rows = [
        [f"{b.low:.2f}-{b.high:.2f}", f"{b.pixels:,}", _percent(b.confidence), _percent(b.accuracy)]
        for b in calibration.reliability
        if b.pixels
    ]
    return [
        f"Expected calibration error {calibration.expected_error:.4f}, "
        f"Brier score {calibration.brier:.4f}",
        *_table([["probability", "pixels", "confidence %", "accuracy %"], *rows]),
    ]


def _percent(share: float | None) -> str:
    return _NONE if share is None else f"{100 * share:.2f}"


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Aligned columns: the first to the left, the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join(["", name.ljust(first), *map(str.rjust, cells, widths, strict=True)])
        for name, *cells in rows
    ]
