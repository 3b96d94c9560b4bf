"""Held-out accuracy, wall time and memory of rasterseg and its peers, on the same files.

    python tests/benchmarks/scoreboard.py [--cases everest,...] [--tools rasterseg,...] [-- OPTIONS]

OPTIONS go to `rasterseg segment`. IoU is that of glacier or debris, in the two-class cases. The
peers need what their scripts name, and `forest` needs scikit-learn.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from cases import CASES, folders, read
from measure import RASTERSEG, measure

HERE = Path(__file__).resolve().parent


def command(tool, folder, out, options):
    files = [folder / "image.tif", folder / "train.tif", out]
    ours = [*RASTERSEG, "segment", files[0], "--labels", files[1], "-o", out, *options]
    return {
        "rasterseg": (ours, {}),
        "smap": ([HERE / "grass-smap.sh", *files], {"MAXSIG": "5"}),
        "smap-fast": ([HERE / "grass-smap.sh", *files], {"RAM": "2000"}),
        "otb": ([HERE / "otb.sh", *files, "rf"], {"RADIUS": "3"}),
        "forest": ([sys.executable, HERE / "forest.py", *files], {}),
    }[tool]


def score(tool, folder, options, calibration):
    """A test pixel left without a class is an error."""
    test = read(folder / "test.tif")[0]
    judged = test > 0
    with tempfile.TemporaryDirectory() as scratch:
        out, doubt = Path(scratch) / "out.tif", Path(scratch) / "confidence.tif"
        calibration &= tool == "rasterseg"
        arguments, environment = command(
            tool, folder, out, options + ["--save-confidence", doubt] * calibration
        )
        seconds, megabytes = measure(arguments, **environment)
        labels, test, error = read(out)[0][judged], test[judged], np.nan
        if calibration:
            confidence = read(doubt)[0][judged]
            bins = np.minimum(15 * confidence, 14).astype(int)
            error = abs(np.bincount(bins, confidence - (labels == test))).sum() / len(test)
    iou = ((labels == 2) & (test == 2)).sum() / ((labels == 2) | (test == 2)).sum()
    return (
        100 * (labels == test).mean(),
        100 * iou if test.max() == 2 else np.nan,
        error,
        seconds,
        megabytes,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", default=",".join(CASES), help="see cases.py")
    parser.add_argument("--tools", default="rasterseg", help="rasterseg,smap,smap-fast,otb,forest")
    parser.add_argument("--calibration", action="store_true", help="also save and check confidence")
    parser.add_argument("options", nargs="*")
    args = parser.parse_args()
    print(f"{'case':16} {'tool':10} {'accuracy':>8} {'IoU':>6} {'ECE':>6} {'seconds':>8} {'MB':>6}")
    for case in args.cases.split(","):
        for tool in args.tools.split(","):
            try:
                scores = [score(tool, f, args.options, args.calibration) for f in folders(case)]
            except RuntimeError as failure:
                print(f"{case:16} {tool:10} failed: {failure}", flush=True)
                continue
            figures = "{:8.2f} {:6.1f} {:6.3f} {:8.1f} {:6.0f}".format(*np.mean(scores, axis=0))
            print(f"{case:16} {tool:10} {figures}", flush=True)
