"""Score `rasterseg.series` on speckled frames of a moving object and its shadow.

    python workflows/speckled_sequence.py [PICTURE.png]

prints the table of docs/series.md, and draws its picture (which needs the extra `plots`).
"""

import sys
import tempfile

import numpy as np

import rasterseg

LEVELS = np.array([0, 1, -1])  # of the classes 1 to 3: background, object and shadow
FRAMES, SIDE, LOOKS = 12, 128, 2
POSTS = slice(110, 113)  # their rows
SEEDS = range(200, 205)  # The procedure's constants were chosen on the seeds 0 to 2.
# Speed in pixels per frame, drift of the gain in dB per frame, and contrast in dB.
CASES = {
    "still": (0, 0.0, 6.0),
    "slow": (2, 0.0, 6.0),
    "fast": (7, 0.0, 6.0),
    "slow, drifting gain": (2, 0.4, 6.0),
    "still, faint": (0, 0.0, 3.3),
    "fast, faint": (7, 0.0, 3.3),
}


def sequence(
    seed: int, speed: float, drift: float, contrast: float
) -> tuple[np.ndarray, np.ndarray]:
    """(frame, y, x) intensities in dB, and the true classes. Four 3 x 3 posts stand still."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:SIDE, :SIDE]
    row, turn = rng.uniform(40, 60), rng.uniform(0, np.pi)
    truth = np.ones((FRAMES, SIDE, SIDE), np.uint8)
    for time, frame in enumerate(truth):
        angle = turn + 0.02 * speed * time
        for value, offsets in ((3, range(23)), (2, [0])):
            for offset in offsets:
                down, across = y - row - offset, x - 25 - speed * time
                along = across * np.cos(angle) + down * np.sin(angle)
                aside = down * np.cos(angle) - across * np.sin(angle)
                frame[(abs(along) < 14) & (abs(aside) < 7)] = value
        for left in range(20, SIDE, 28):
            frame[POSTS, left : left + 3] = 2
    speckle = 10 * np.log10(rng.gamma(LOOKS, 1 / LOOKS, truth.shape))
    gain = drift * np.arange(FRAMES)[:, None, None]
    return (contrast * LEVELS[truth - 1] + gain + speckle).astype(np.float32), truth


def maps(frames: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Each method's maps. All learn one Gaussian per class from the first frame's labels."""
    results = {}
    alike = {"distribution": "gaussian", "components": 1, "shading": "none", "prior_weight": 0}
    for method in ("none", "diffusion", "bp"):
        model = rasterseg.fit(frames[0], labels, method=method, **alike)
        mapped = [rasterseg.segment(frame, model).labels.values for frame in frames]
        results[f"frame by frame, {method}"] = np.array(mapped)
    for method in ("diffusion", "bp"):
        with tempfile.TemporaryDirectory() as folder:
            paths = rasterseg.series(list(frames), labels, folder, method=method).values()
            results[f"series, {method}"] = np.array([rasterseg.open_map(p).values for p in paths])
    return results


def mean_iou(mapped: np.ndarray, truth: np.ndarray) -> float:
    """Of the object and the shadow, in per cent, over the frames that had no labels."""
    pairs = [(mapped[1:] == value, truth[1:] == value) for value in (2, 3)]
    return 100 * float(np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs]))


def posts_found(mapped: np.ndarray, truth: np.ndarray) -> float:
    """Per cent of the posts' pixels, over the same frames."""
    return 100 * float((mapped[1:, POSTS] == 2)[truth[1:, POSTS] == 2].mean())


def draw(path: str) -> None:
    import matplotlib.pyplot as plt

    frames, truth = sequence(SEEDS[0], *CASES["slow, drifting gain"])
    results = maps(frames, truth[0])
    shown = {"frame": frames, "truth": truth} | {k: v for k, v in results.items() if "bp" not in k}
    figure, axes = plt.subplots(2, len(shown), figsize=(9.5, 4), layout="constrained")
    for column, (title, images) in zip(axes.T, shown.items(), strict=True):
        column[0].set_title(title, fontsize=9)
        for axis, time in zip(column, (1, FRAMES - 1), strict=True):
            image = images[time] if title == "frame" else 6 * LEVELS[images[time] - 1]
            axis.imshow(image, "gray", vmin=-10, vmax=10, interpolation="nearest")
            axis.set(xticks=[], yticks=[], ylabel=f"frame {time + 1}" * (title == "frame"))
    figure.savefig(path, dpi=80)


def main() -> None:
    columns = [*CASES, "posts found (slow)"]
    scores: dict[str, list[list[float]]] = {}
    for column, (case, motion) in enumerate(CASES.items()):
        for seed in SEEDS:
            frames, truth = sequence(seed, *motion)
            for name, mapped in maps(frames, truth[0]).items():
                row = scores.setdefault(name, [[] for _ in columns])
                row[column].append(mean_iou(mapped, truth))
                if case == "slow":
                    row[-1].append(posts_found(mapped, truth))
    print("| Method |", " | ".join(columns), "|\n|---|" + "---:|" * len(columns))
    for name, row in scores.items():
        cells = (f"{np.mean(values):.1f} ± {np.std(values, ddof=1):.1f}" for values in row)
        print(f"| {name} |", " | ".join(cells), "|")
    if len(sys.argv) > 1:
        draw(sys.argv[1])


if __name__ == "__main__":
    main()
