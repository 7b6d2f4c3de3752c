"""Keep small problems on one BLAS thread, where waking the others costs more than it saves.

NumPy and SciPy often bring a pool of threads each, and the idle pool spins against the busy one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from threading import Lock
from typing import Any, ParamSpec, TypeVar

from threadpoolctl import ThreadpoolController

P = ParamSpec("P")
T = TypeVar("T")

SMALL = 2_000_000
"""The most points in a problem that runs on one thread."""


@cache
def _pools() -> ThreadpoolController:
    """Finding the libraries takes longer than a small fit, so it is done once."""
    import scipy.linalg  # noqa: F401

    return ThreadpoolController().select(user_api="blas")


class _SharedLimit:
    """The limit holds for the whole process, so of overlapping fits only the last lifts it."""

    def __init__(self) -> None:
        self._lock, self._holders, self._undo = Lock(), 0, ExitStack()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._undo.enter_context(_pools().limit(limits=1))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._undo.close()


_LIMIT = _SharedLimit()


def one_thread_if_small(function: Callable[P, T]) -> Callable[P, T]:
    """For an estimator, sized by its curves, or a method of a result, sized by the fitted ones."""

    @wraps(function)
    def limited(*args: P.args, **kwargs: P.kwargs) -> T:
        if max(map(_points, (*args, *kwargs.values())), default=0) > SMALL:
            return function(*args, **kwargs)
        with _LIMIT.held():
            return function(*args, **kwargs)

    return limited


def _points(argument: Any) -> int:
    # Asked of the type, since a table would answer with any column of that name.
    if hasattr(type(argument), "design"):
        argument = argument.design.data
    return argument.n_points if hasattr(type(argument), "n_points") else 0
