"""Calls a task's equations, so that a user's behave identically on every backend."""

import itertools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from swim_envs.arrays import map_tree
from swim_envs.compiler.cache import is_builtin
from swim_envs.compiler.tracer import TraceError, is_tracing, set_context, to_tracer
from swim_envs.compiler.user_code import enter_user_code
from swim_envs.maths import Real
from swim_envs.maths.core import normal_sampler

# The equations that may call `maths.normal`. Each has its own range of noise streams.
NOISY_EQUATIONS = ("rates", "limited", "reward", "terminated", "observe", "info")
_FIRST_STREAM, _STREAMS_PER_EQUATION = 2048, 256

# Maps a stream to the current tick's standard normal sample. Without noise, all samples are 0.
process_noise: ContextVar[Callable[[int], Real]] = ContextVar(
    "process_noise", default=lambda stream: np.float64(0)
)


def call_equation(task: Any, name: str, *arguments: Any) -> Any:
    """Call the method `name` of a bound task.

    A user-defined equation receives tuples, whose numbers are never Python floats: on those, `~` of
    a comparison is not a logical negation.
    """
    if is_builtin(getattr(task, name)):
        return getattr(task, name)(*arguments)
    call_indices = itertools.count()

    def sample_normal() -> Real:
        if name not in NOISY_EQUATIONS:
            return np.float64(0)
        if (index := next(call_indices)) >= _STREAMS_PER_EQUATION:
            raise TraceError(f"{name} calls maths.normal over {_STREAMS_PER_EQUATION} times")
        offset = NOISY_EQUATIONS.index(name) * _STREAMS_PER_EQUATION
        return process_noise.get()(_FIRST_STREAM + offset + index)

    floats = {key: value for key, value in vars(task).items() if isinstance(value, float | tuple)}
    task = task.bind_parameters({key: _to_numpy_scalars(value) for key, value in floats.items()})
    arguments = map_tree(to_tracer if is_tracing() else _to_numpy_scalars, arguments)
    with (
        set_context(normal_sampler, sample_normal),
        enter_user_code(f"{type(task).__name__}.{name}"),
        np.errstate(all="ignore"),
    ):
        return getattr(task, name)(*arguments)


def _to_numpy_scalars(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_to_numpy_scalars, value))
    return np.float64(value) if isinstance(value, float) else value
