"""All that relies on more than Dask's documented interface. It works with array expressions too."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.slicing import normalize_index
from dask.base import get_scheduler, named_schedulers
from dask.optimization import cull
from dask.threaded import ContextAwareThreadPoolExecutor as ThreadPool

__all__ = ["ThreadPool"]


def configured_scheduler() -> Callable[..., Any]:
    """The `get` function of Dask's configuration, else of the active client, else of threads.

    Dask's own look-up imports distributed, which takes 0.4 s.
    """
    chosen = dask.config.get("scheduler", None) or "distributed"
    name = chosen.lower() if isinstance(chosen, str) else None
    if name not in ("distributed", "dask.distributed"):
        return named_schedulers.get(name or "") or get_scheduler(scheduler=chosen)
    try:
        return sys.modules["distributed"].Client.current().get
    except KeyError, ValueError:
        return named_schedulers["threads"]


def tasks_of(
    array: da.Array, blocks: Iterable[tuple[int, ...]], *, fuse: bool = True
) -> tuple[dict, list]:
    """The graph of some blocks of an array, and their keys. Only unfused graphs can be merged."""
    if da.array_expr_enabled():
        array = array.optimize()  # type: ignore[attr-defined]
        keys = [(array.name, *block) for block in blocks]
        return culled(array.dask, keys), keys
    keys = [(array.name, *block) for block in blocks]
    return dict(da.optimize(array.dask, keys) if fuse else array.dask.cull(set(keys))), keys


def culled(graph: dict, keys: list) -> dict:
    """The tasks that these keys need."""
    return cull(graph, keys)[0]


def wrapped_objects(array: da.Array) -> Iterator[object]:
    """What `from_array` was given, anywhere in an array's graph."""
    if da.array_expr_enabled():
        return (getattr(node, "array", None) for node in array.expr.walk())  # type: ignore[attr-defined]
    layers = array.dask.layers.items()
    return (layer.get(name) for name, layer in layers if str(name).startswith("original-"))


class _SourcedArray(da.Array):
    """A Dask array that knows its `RasterSource`, also once it is sliced, cast or rechunked.

    The graph is always the one that Dask makes. Any other operation gives a plain array.
    """

    __slots__ = ()

    def __getitem__(self, index: Any) -> da.Array:
        parts, source = index if isinstance(index, tuple) else (index,), source_of(self)
        if source is None or not parts or any(map(dask.is_dask_collection, parts)):
            return super().__getitem__(index)
        if da.array_expr_enabled() and np.ndim(parts[0]) == 1:
            # As of Dask 2027.1, array expressions fail on a list of positions.
            positions = np.arange(len(self))[parts[0]].tolist()
            result = da.stack([self[position, *parts[1:]] for position in positions])
        else:
            result = super().__getitem__(index)
        if result is self or result.ndim > 3 or not result.size:
            return result
        return with_source(result, source.indexed(normalize_index(index, self.shape), result.shape))

    def astype(self, dtype: Any, **options: Any) -> da.Array:
        result, source = super().astype(dtype, **options), source_of(self)
        if result is self or source is None:
            return result
        return with_source(result, source.cast(result.dtype))

    def rechunk(self, *arguments: Any, **options: Any) -> da.Array:
        return with_source(super().rechunk(*arguments, **options), source_of(self))

    def copy(self) -> da.Array:
        return with_source(super().copy(), source_of(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None, **options: Any) -> np.ndarray:
        # Array expressions lack this method, so NumPy would compute them one number at a time.
        return np.asarray(self.compute(), dtype)


def with_source(array: da.Array, source: Any) -> da.Array:
    """Note on a new array where its values come from, if that is known."""
    array.__class__ = _SourcedArray
    vars(array)["sources"] = {array.name: source}
    return array


def source_of(array: da.Array) -> Any:
    """The array's `RasterSource`, or None. Assigning to an array renames it, and so drops that."""
    return vars(array).get("sources", {}).get(array.name)
