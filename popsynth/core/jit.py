"""The one way that hot loops are compiled."""

import sys
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

# Everything that lets sums vectorise, without the flags that assume there is no NaN or infinity.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


class _Announcer(event.Listener):
    announced = False

    def on_start(self, compilation: Any) -> None:
        if not self.announced and compilation.data["dispatcher"].py_func.__module__.startswith("popsynth"):
            self.announced = True
            print("popsynth: compiling for this machine; later runs reuse the result.", file=sys.stderr)

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcer())


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function`, without the GIL, and cache it (in the user's cache if the install is read-only).

    numba renews a cached kernel only when its own file changes, so a kernel calls none from another file.
    """
    return numba.njit(cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function)
