"""Minimum cut by the push-relabel method of Goldberg and Tarjan, on columns of vertices.

Arc `a` of a vertex leads `jumps[column, a, 0]` columns on and `jumps[column, a, 1]` vertices up,
and comes back as arc `a ^ 1`. It does not exist if it would end above or below that column.

The search trees of Boykov and Kolmogorov were as fast on easy graphs, and over ten times slower
where many small supplies have far to go.
"""

import numpy as np

from rasterseg.kernels.compile import helper, kernel

_FAR = 1 << 30


@kernel
def source_side(supply: np.ndarray, capacity: np.ndarray, jumps: np.ndarray) -> np.ndarray:
    """The smallest source side of a minimum cut. `supply` and `capacity` (vertex, arc) are used up.

    A positive supply is an arc from the source, and a negative one an arc to the sink.
    """
    count, arcs = capacity.shape
    depth = count // len(jumps)
    steps = jumps[:, :, 0] * depth + jumps[:, :, 1]
    distance, queue = np.empty(count, np.int32), np.empty(count + 1, np.int32)
    while True:
        reached = _search(supply, capacity, jumps, -1, distance, queue)
        # The farthest first, so that flow gathers on its way.
        queue[:reached] = queue[:reached][::-1].copy()
        first = last = 0
        for v in queue[:reached]:
            if supply[v] > 0:
                queue[last], last = v, last + 1
        if not last:
            _search(supply, capacity, jumps, 1, distance, queue)
            return distance < _FAR
        relabels = 0  # Local relabelling goes stale, and then a new search is quicker.
        while first != last and 2 * relabels < reached:
            v, first = queue[first], _next(queue, first)
            column, excess = v // depth, supply[v]
            while excess > 0 and distance[v] < _FAR:
                nearest = _FAR - 1
                for a in range(arcs):
                    if capacity[v, a] > 0:
                        u = v + steps[column, a]
                        if distance[u] >= distance[v]:
                            nearest = min(nearest, distance[u])
                            continue
                        flow = min(excess, capacity[v, a])
                        capacity[v, a] -= flow
                        capacity[u, a ^ 1] += flow
                        idle = supply[u] <= 0
                        supply[u] += flow
                        excess -= flow
                        if idle and supply[u] > 0:
                            queue[last], last = u, _next(queue, last)
                        if excess == 0:
                            break
                if excess > 0:
                    distance[v], relabels = nearest + 1, relabels + 1
            supply[v] = excess


@helper
def _next(ring: np.ndarray, place: int) -> int:
    return place + 1 if place + 1 < len(ring) else 0


@helper
def _search(
    supply: np.ndarray,
    capacity: np.ndarray,
    jumps: np.ndarray,
    sign: int,
    distance: np.ndarray,
    queue: np.ndarray,
) -> int:
    """Breadth first, onwards from all excess (sign 1) or backwards from all demand (sign -1).

    Fills `distance`, lists the vertices reached in `queue`, and returns their number.
    """
    count, arcs = capacity.shape
    depth, first, last = count // len(jumps), 0, 0
    for v in range(count):
        distance[v] = _FAR
        if sign * supply[v] > 0:
            distance[v], queue[last], last = 0, v, last + 1
    while first < last:
        v, first = queue[first], first + 1
        column, place = divmod(v, depth)
        for a in range(arcs):
            if 0 <= place + jumps[column, a, 1] < depth:
                u = v + jumps[column, a, 0] * depth + jumps[column, a, 1]
                if distance[u] == _FAR and (capacity[v, a] if sign > 0 else capacity[u, a ^ 1]) > 0:
                    distance[u], queue[last], last = distance[v] + 1, u, last + 1
    return last
