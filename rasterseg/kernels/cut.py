"""Minimum cut by the search trees of Boykov and Kolmogorov, on columns of vertices.

Arc `a` of a vertex leads `jumps[column, a, 0]` columns on and `jumps[column, a, 1]` vertices up,
and comes back as arc `a ^ 1`. It does not exist if it would end above or below that column.
"""

import numpy as np

from rasterseg.kernels.compile import helper, kernel

_ROOT, _ORPHAN, _FAR = -1, -2, 1 << 30
# A vertex's record: its tree (1 source, -1 sink, 0 none), its parent and the arc to it, its
# distance from the root and when that was known, and whether it waits in the queue.
_TREE, _PARENT, _ARC, _DISTANCE, _KNOWN, _QUEUED = range(6)


@kernel
def source_side(supply: np.ndarray, room: np.ndarray, jumps: np.ndarray) -> np.ndarray:
    """The smallest source side of a minimum cut. `supply` and `room` (vertex, arc) are used up.

    A positive supply is an arc from the source, and a negative one an arc to the sink.
    """
    count, arcs = room.shape
    depth = count // len(jumps)
    state = np.zeros((count, 6), np.int32)
    queue, orphans = np.empty(count + 1, np.int32), np.empty(count + 1, np.int32)
    first = last = clock = 0
    for v in range(count):
        state[v, _TREE], state[v, _PARENT] = np.sign(supply[v]), _ROOT
        if supply[v] != 0:
            last = _enqueue(state, queue, last, v)
    while first != last:
        v = queue[first]
        tree, column, bridge = state[v, _TREE], v // depth, -1
        for a in range(arcs if tree else 0):
            u = _head(jumps, depth, column, v, a)
            if u < 0 or state[u, _TREE] == tree:
                continue
            if (room[v, a] if tree > 0 else room[u, a ^ 1]) > 0:
                if state[u, _TREE]:
                    bridge = a
                    break
                state[u, _TREE], state[u, _PARENT], state[u, _ARC] = tree, v, a ^ 1
                state[u, _DISTANCE], state[u, _KNOWN] = state[v, _DISTANCE] + 1, state[v, _KNOWN]
                last = _enqueue(state, queue, last, u)
        if bridge < 0:
            state[v, _QUEUED], first = 0, _next(queue, first)
            continue
        u, clock = _head(jumps, depth, column, v, bridge), clock + 1
        if tree < 0:
            u, v, bridge = v, u, bridge ^ 1
        waiting = _augment(supply, room, state, orphans, v, bridge, u)
        last = _adopt(room, jumps, state, orphans, waiting, queue, last, clock)
    return state[:, _TREE] > 0


@helper
def _head(jumps: np.ndarray, depth: int, column: int, v: int, a: int) -> int:
    """Where the arc leads, or -1."""
    lifted = v + jumps[column, a, 1]
    return lifted + jumps[column, a, 0] * depth if 0 <= lifted - column * depth < depth else -1


@helper
def _next(ring: np.ndarray, place: int) -> int:
    return place + 1 if place + 1 < len(ring) else 0


@helper
def _enqueue(state: np.ndarray, queue: np.ndarray, last: int, v: int) -> int:
    if state[v, _QUEUED]:
        return last
    state[v, _QUEUED], queue[last] = 1, v
    return _next(queue, last)


@helper
def _augment(
    supply: np.ndarray,
    room: np.ndarray,
    state: np.ndarray,
    orphans: np.ndarray,
    tail: int,
    bridge: int,
    head: int,
) -> int:
    """Saturate the path over the bridge. Returns how many vertices lost their parents."""
    flow, waiting = room[tail, bridge], 0
    for side in range(2):
        v = head if side else tail
        while state[v, _PARENT] != _ROOT:
            u, a = state[v, _PARENT], state[v, _ARC]
            flow, v = min(flow, room[v, a] if side else room[u, a ^ 1]), u
        flow = min(flow, abs(supply[v]))
    room[tail, bridge] -= flow
    room[head, bridge ^ 1] += flow
    for side in range(2):
        v, upward = (head, flow) if side else (tail, -flow)
        while v != _ROOT:
            u, a = state[v, _PARENT], state[v, _ARC]
            if u == _ROOT:
                supply[v] += upward
                left = supply[v]
            else:
                room[v, a] -= upward
                room[u, a ^ 1] += upward
                left = room[v, a] if side else room[u, a ^ 1]
            if left == 0:
                state[v, _PARENT], orphans[waiting] = _ORPHAN, v
                waiting += 1
            v = u
    for i in range(waiting // 2):  # Those nearest a root are adopted first.
        orphans[i], orphans[waiting - 1 - i] = orphans[waiting - 1 - i], orphans[i]
    return waiting


@helper
def _adopt(
    room: np.ndarray,
    jumps: np.ndarray,
    state: np.ndarray,
    orphans: np.ndarray,
    waiting: int,
    queue: np.ndarray,
    last: int,
    clock: int,
) -> int:
    """Give each orphan the parent nearest a root, or set it free. Returns the queue's new end."""
    count, arcs = room.shape
    depth, done = count // len(jumps), 0
    while done != waiting:
        v, done = orphans[done], _next(orphans, done)
        tree, column, nearest = state[v, _TREE], v // depth, _FAR
        parent = arc = 0
        for a in range(arcs):
            u = _head(jumps, depth, column, v, a)
            kin = u >= 0 and state[u, _TREE] == tree
            if kin and (room[u, a ^ 1] if tree > 0 else room[v, a]) > 0:
                distance = _distance_from_root(state, u, clock)
                if distance < nearest:
                    nearest, parent, arc = distance, u, a
        if nearest < _FAR:
            state[v, _PARENT], state[v, _ARC] = parent, arc
            state[v, _DISTANCE], state[v, _KNOWN] = nearest + 1, clock
            continue
        state[v, _TREE] = 0
        for a in range(arcs):
            u = _head(jumps, depth, column, v, a)
            if u >= 0 and state[u, _TREE] == tree:
                if (room[u, a ^ 1] if tree > 0 else room[v, a]) > 0:
                    last = _enqueue(state, queue, last, u)
                if state[u, _PARENT] == v:
                    state[u, _PARENT], orphans[waiting] = _ORPHAN, u
                    waiting = _next(orphans, waiting)
    return last


@helper
def _distance_from_root(state: np.ndarray, start: int, clock: int) -> int:
    """`_FAR` below an orphan. The vertices on the way remember theirs."""
    v, distance = start, 0
    while state[v, _KNOWN] != clock:
        if state[v, _PARENT] == _ORPHAN:
            return _FAR
        if state[v, _PARENT] == _ROOT:
            state[v, _KNOWN], state[v, _DISTANCE] = clock, 0
        else:
            v, distance = state[v, _PARENT], distance + 1
    distance += state[v, _DISTANCE]
    v, remaining = start, distance
    while state[v, _KNOWN] != clock:
        state[v, _KNOWN], state[v, _DISTANCE] = clock, remaining
        v, remaining = state[v, _PARENT], remaining - 1
    return distance
