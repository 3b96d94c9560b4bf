"""Table 1 and figure 1 of Pardo and Sapiro (1999), on an image like theirs.

    python workflows/pardo_sapiro_dots.py [PICTURE.png]

prints the table of docs/diffusion.md, and draws its picture (which needs the extra `plots`).
"""

import sys

import numpy as np

import rasterseg

SIDE, SEEDS = 256, range(5)
# Four means, 1 apart. This deviation gives the paper's errors before any diffusion.
MEANS, SIGMA = np.array([1.0, 0.0, 2.0, 3.0]), 0.813
BETA = 0.01  # The time step is the largest stable one, β / 4.
FLOWS = {"vector": "tv", "scalar": "scalar"}
STEPS = [*range(0, 100, 5), *range(100, 201, 10)]
IN_TABLE = {"vector": (0, 20, 40, 60, 80, 120), "scalar": (10, 20, 40, 60)}
AVERAGE_IN_PAPER = 10.0  # per cent, at which it compares the flows


def true_classes() -> np.ndarray:
    """Classes 1 to 3 are large regions. Class 4, the brightest, is 3 x 3 dots on all of them."""
    y, x = np.mgrid[:SIDE, :SIDE]
    classes = np.where(x < SIDE // 2, 1, 3)
    classes[np.hypot(y - SIDE / 2, x - SIDE / 2) < 0.28 * SIDE] = 2
    classes[(y % 24 // 3 == 2) & (x % 24 // 3 == 2)] = 4
    return classes


def posteriors(classes: np.ndarray, seed: int) -> np.ndarray:
    """Bayes' rule with the true distributions and equal priors, on a noisy image."""
    image = np.random.default_rng(seed).normal(MEANS[classes - 1], SIGMA)
    likelihood = np.exp(-0.5 * ((image - MEANS[:, None, None]) / SIGMA) ** 2)
    return (likelihood / likelihood.sum(0)).astype(np.float32)


def diffused(probabilities: np.ndarray, flow: str, steps: int) -> np.ndarray:
    options = {"method": "diffusion", "flow": flow, "beta": BETA, "iterations": steps}
    return rasterseg.smooth(probabilities, outputs=["labels"], **options).labels.values


def errors(classes: np.ndarray, flow: str) -> np.ndarray:
    """(steps, 5) per cent wrong, over the seeds: in each class, then in the whole image."""
    table = np.zeros((len(STEPS), 5))
    for seed in SEEDS:
        probabilities = posteriors(classes, seed)
        for row, steps in zip(table, STEPS, strict=True):
            wrong = diffused(probabilities, flow, steps) != classes
            row += [*(wrong[classes == k].mean() for k in (1, 2, 3, 4)), wrong.mean()]
    return 100 * table / len(SEEDS)


def at_paper_average(table: np.ndarray) -> np.ndarray:
    """The steps, then the five errors, interpolated to where the average first falls that low."""
    rows = np.column_stack([STEPS, table])
    after = int(np.argmax(table[:, -1] <= AVERAGE_IN_PAPER))
    share = (rows[after - 1, -1] - AVERAGE_IN_PAPER) / (rows[after - 1, -1] - rows[after, -1])
    return rows[after - 1] + share * (rows[after] - rows[after - 1])


def draw(path: str, classes: np.ndarray, tables: dict[str, np.ndarray]) -> None:
    import matplotlib.pyplot as plt

    probabilities = posteriors(classes, SEEDS[0])
    images = {"truth": classes, "no diffusion": diffused(probabilities, "tv", 0)}
    for name, flow in FLOWS.items():
        for steps in (round(at_paper_average(tables[name])[0]), IN_TABLE[name][-1]):
            images[f"{name}, {steps} steps"] = diffused(probabilities, flow, steps)
    figure, axes = plt.subplots(2, 4, figsize=(12, 6), layout="constrained")
    for axis, (title, image) in zip(axes.T.flat, images.items(), strict=False):
        axis.imshow(MEANS[image - 1], "gray", vmin=0, vmax=3, interpolation="nearest")
        axis.set(title=title, xticks=[], yticks=[])
    by_steps, by_average = axes[:, -1]
    for (name, table), style in zip(tables.items(), ("-", "--"), strict=True):
        for k in range(4):
            label = f"class {k + 1}" if name == "vector" else None
            by_steps.plot(STEPS, table[:, k], style, color=f"C{k}", label=label)
        by_average.plot(table[:, -1], table[:, 3], style, color="C3", label=name)
    by_steps.set(xlabel="steps (dashed: scalar)", ylabel="error, %")
    by_average.set(xlabel="average error, %", ylabel="error on the dots, %", xscale="log")
    by_average.set_xticks([2, 5, 10, 20, 50], ["2", "5", "10", "20", "50"])
    by_average.minorticks_off()
    by_steps.legend(fontsize=8, loc="center right")
    by_average.legend()
    figure.savefig(path, dpi=90)


def main() -> None:
    classes = true_classes()
    tables = {name: errors(classes, flow) for name, flow in FLOWS.items()}
    print("| Flow | Steps | Class 1 | Class 2 | Class 3 | Class 4 (dots) | Average |")
    print("|---|" + "---:|" * 6)
    for name, table in tables.items():
        rows = [[steps, *table[STEPS.index(steps)]] for steps in IN_TABLE[name]]
        for steps, *values in sorted([*rows, at_paper_average(table).tolist()]):
            print(f"| {name} | {steps:.0f} |", " | ".join(f"{v:.1f}" for v in values), "|")
    for name, table in tables.items():
        best = table[:, 3].argmin()
        print(f"Least error on the dots, {name}: {table[best, 3]:.1f} % at {STEPS[best]} steps")
    if len(sys.argv) > 1:
        draw(sys.argv[1], classes, tables)


if __name__ == "__main__":
    main()
