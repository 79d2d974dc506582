"""Limits BLAS to one thread: the matrices are small, and the thread count affects rounding."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

_lock = threading.Lock()
_saved_limits: list[list[int]] = []  # One entry per search in progress, in the order of starting.


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Use one BLAS thread inside the context.

    A per-thread limit is restored on exit. A process-wide one is restored by the last concurrent
    search to finish, to the value that the first one replaced.
    """
    libraries = _find_blas_libraries()
    with _lock:
        previous_limits = [library.num_threads for library in libraries]
        _saved_limits.append(previous_limits)
        for library in libraries:
            _set_limit(library, 1)
    try:
        yield
    finally:
        with _lock:
            first_limits = _saved_limits.pop()
            for library, previous, first in zip(
                libraries, previous_limits, first_limits, strict=True
            ):
                layer = getattr(library, "threading_layer", None)
                if library.internal_api == "mkl" or layer == "openmp":
                    _set_limit(library, previous)
                elif not _saved_limits:
                    _set_limit(library, first)


def _set_limit(library: Any, thread_count: int) -> None:
    """For OpenBLAS, threadpoolctl ignores all threads but the first to set a limit."""
    release_control = getattr(library, "clear_controlling_thread", lambda force: None)
    release_control(force=True)
    library.set_num_threads(thread_count)
    release_control(force=True)


@functools.cache  # Scanning the loaded libraries takes milliseconds.
def _find_blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers
