"""Runs user-defined equations with Python's semantics, or rejects what would differ from them."""

import contextlib
import warnings
from collections.abc import Iterator

from swim_envs.compiler.tracer import (
    SUPPORTED_OPERATIONS_MESSAGE,
    TraceError,
    active_trace,
    is_user_code,
    set_context,
)


@contextlib.contextmanager
def enter_user_code(name: str) -> Iterator[None]:
    """Mark the enclosed call as user code, and name it in any error that it raises."""
    if trace := active_trace.get(None):
        trace.has_user_code = True
    try:
        with set_context(is_user_code, True), warnings.catch_warnings():
            warnings.filterwarnings("error", "Bitwise inversion '~' on bool", DeprecationWarning)
            yield
    except DeprecationWarning as warning:
        if "Bitwise inversion" not in str(warning):
            raise
        raise TraceError(
            f"{name} applies `~` to a Python bool, which gives -1 or -2. Use `not` for a "
            "comparison of constants"
        ) from warning
    except (TypeError, ValueError) as error:
        if isinstance(error, TraceError) or trace is None:
            raise
        raise TraceError(
            f"{name} cannot be traced: {error}. {SUPPORTED_OPERATIONS_MESSAGE}"
        ) from error
