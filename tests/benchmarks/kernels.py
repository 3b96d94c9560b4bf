"""Our kernels against hand-tuned JAX stencils, in CPU ns per pixel and iteration.

    taskset -c 0 python tests/benchmarks/kernels.py

One iteration of belief propagation updates all four messages of every pixel. Unpinned, JAX spends
CPU time on threads and looks up to twice as slow. Needs jax. The last lines count the arithmetic
instructions in our machine code, to show that it is vectorised.
"""

import os
import re
import tempfile
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

CLASSES, ITERATIONS = 6, 20


def shifted(values, axis, step, fill):
    padding = [(0, 0, 0)] * 3
    padding[axis] = (step, -step, 0)
    return lax.pad(values, jnp.float32(fill), padding)


def over_classes(values):
    return sum(values[k] for k in range(CLASSES))  # Eight times faster here than values.sum(0).


@jax.jit
def belief_propagation(evidence):
    def step(_, m):
        vertical, horizontal = evidence * m[0] * m[1], evidence * m[2] * m[3]
        cavities = horizontal * m[0], horizontal * m[1], vertical * m[2], vertical * m[3]
        return tuple(
            shifted(1 + cavity * (3 / over_classes(cavity)), *direction, 1)
            for cavity, direction in zip(cavities, ((1, 1), (1, -1), (2, 1), (2, -1)), strict=True)
        )

    m = lax.fori_loop(0, ITERATIONS, step, (jnp.ones_like(evidence),) * 4, unroll=2)
    return evidence * m[0] * m[1] * m[2] * m[3]


@jax.jit
def diffusion(probabilities):
    """Vector total-variation flow with one diffusivity per pixel: less work than minmod."""

    def step(_, p):
        dx = jnp.concatenate([p[:, :, 1:], p[:, :, -1:]], 2) - p
        dy = jnp.concatenate([p[:, 1:], p[:, -1:]], 1) - p
        g = lax.rsqrt(over_classes(dx * dx + dy * dy) + 1e-4)
        fx, fy = g * dx, g * dy
        return p + 0.0025 * (fx - shifted(fx, 2, 1, 0) + fy - shifted(fy, 1, 1, 0))

    return lax.fori_loop(0, ITERATIONS, step, probabilities, unroll=2)


def nanoseconds(run, side):
    repeats, times = (1024 // side) ** 2, []
    for _ in range(4):
        start = time.process_time()
        for _ in range(repeats):
            run()
        times.append(time.process_time() - start)
    return min(times) / 1024**2 / ITERATIONS * 1e9


def compare(theirs, ours):
    rows = []
    for side in (128, 256, 1024):
        draws = np.random.default_rng(0).dirichlet(np.ones(CLASSES), (side, side))
        values = np.ascontiguousarray(np.moveaxis(draws, -1, 0), np.float32)
        tile, work, ties = jnp.asarray(values), aligned(values.shape), np.ones_like(values[:2])

        def run_ours(values=values, work=work, ties=ties):
            work[:] = values
            ours(work, ties)

        theirs_time = nanoseconds(lambda tile=tile: theirs(tile).block_until_ready(), side)
        rows.append((theirs_time, nanoseconds(run_ours, side)))
        print(
            f"{theirs.__name__:20} {side:5}  JAX {rows[-1][0]:5.1f}  rasterseg {rows[-1][1]:5.2f}"
        )
    best = np.min(rows, axis=0)
    print(f"{theirs.__name__:20} best against best: {best[0] / best[1]:.1f} times as fast")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMBA_CACHE_DIR"] = cache  # Cached code cannot be inspected.
        from rasterseg.kernels.diffusion import _flow, diffuse
        from rasterseg.kernels.propagation import _sweep, propagate
        from rasterseg.kernels.simd import aligned

        compare(belief_propagation, lambda values, _: propagate(values, ITERATIONS, 4.0))
        compare(diffusion, lambda values, ties: diffuse(values, ties, ITERATIONS, 0.01))
        for kernel in (_sweep, _flow):
            code = kernel.inspect_asm(kernel.signatures[0])
            kinds = re.findall(r"\bv?(?:add|sub|mul|div|sqrt|min|max|fn?madd\d+)([ps])s\b", code)
            print(f"{kernel.__name__}: {kinds.count('p')} packed, {kinds.count('s')} scalar (x86)")
