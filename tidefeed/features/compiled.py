"""Loops over a request's candidates are compiled, since NumPy's cost for each call outweighs so few rows."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numba import types

F = TypeVar("F", bound=Callable[..., Any])
BYTES, INT, FLOAT = numba.typeof(b""), types.int64, types.float64


def reads(dtype: Any, axes: int = 1) -> Any:
    return types.Array(numba.from_dtype(np.dtype(dtype)), axes, "C", readonly=True)


def writes(dtype: Any, axes: int = 1) -> Any:
    return reads(dtype, axes).copy(readonly=False)


def compiled(*arguments: Any) -> Callable[[F], F]:
    """With its arguments' types stated, a function is compiled on import, and never while a request waits.

    The result is cached by the time of the function's own file. Touch it after changing a constant elsewhere.
    """

    def compile_(function: F) -> Any:
        options: dict[str, Any] = {"boundscheck": True, "error_model": "numpy"}
        try:
            return numba.njit(arguments, cache=True, **options)(function)
        except RuntimeError:  # there is nowhere to write, as in a read-only container
            return numba.njit(arguments, **options)(function)

    return compile_
