"""The one place that sets compiler options."""

import logging
from collections.abc import Callable
from typing import Any

import numba
from numba.core.event import Listener, register

njit: Any = numba.njit  # Its stubs lack the options that save compile time.
# No fastmath: its flags change last bits with the width of a tile, and make isnan() false.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


class _Notice(Listener):
    """Says why the first run is slow. Loading from the cache is not such an event."""

    given = False

    def on_start(self, event: Any) -> None:
        if not self.given and event.data["dispatcher"].__module__.startswith("rasterseg."):
            self.given = True
            logging.getLogger(__name__).info("Compiling for this machine. Later runs start faster.")

    def on_end(self, event: Any) -> None:
        pass


register("numba:compile", _Notice())


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile an entry point, and keep the machine code on disk where that is possible."""
    try:
        return njit(cache=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    except RuntimeError:  # Neither the package nor the user's cache is writable (numba#5566).
        return njit(**_OPTIONS)(function)


# Compiles a function that only kernels call.
helper = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **_OPTIONS)
