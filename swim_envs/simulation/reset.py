"""The records with which episodes begin: reset options, reset noise and domain randomization."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from swim_envs import validation
from swim_envs.arrays import FloatArray
from swim_envs.simulation.layout import RecordLayout
from swim_envs.tasks.task import MAX_STATE, Task


class ResetOptions(NamedTuple):
    """The validated options of `reset`. An array applies to all episodes, or has a row for each.

    Attributes:
        state: Replaces the task's initial state and its reset noise.
        ticks: The initial time, in ticks.
        entries: The values of `Task.option_entries`, by name.
    """

    state: FloatArray | None = None
    ticks: FloatArray = np.zeros(())
    entries: Mapping[str, FloatArray] = {}

    def select_rows(self, mask: NDArray[np.bool_]) -> "ResetOptions":
        def select(array: Any, ndim: int = 2) -> Any:
            return array[mask] if np.ndim(array) == ndim else array

        entries = {name: select(values) for name, values in self.entries.items()}
        return ResetOptions(select(self.state), select(self.ticks, 1), entries)


NO_OPTIONS = ResetOptions()


def sample_initial_records(
    layout: RecordLayout,
    rngs: Iterable[np.random.Generator],
    count: int,
    options: ResetOptions = NO_OPTIONS,
) -> FloatArray:
    """Return the initial records of `count` episodes, of shape (count, layout.size).

    Args:
        layout: The task's record layout.
        rngs: One generator per episode. A deterministic task ignores it.
        count: The number of episodes.
        options: The options of `reset`.
    """
    task, records = layout.signature.task, layout.initial_record.repeat(count, axis=0)
    records[:, layout.tick_offset] = options.ticks
    if options.state is not None:
        records[:, layout.state] = options.state
    if task.is_stochastic:
        _randomize_records(layout, records, rngs, options.state is None)
    for name, values in options.entries.items():
        records[:, layout.state][:, list(task.option_entries[name])] = values
    return records


def _randomize_records(
    layout: RecordLayout,
    records: FloatArray,
    rngs: Iterable[np.random.Generator],
    should_sample_state: bool,
) -> None:
    task, ranges = layout.signature.task, layout.signature.ranges
    should_call_hook = should_sample_state and task.has_custom_start
    rngs = list(rngs) if should_call_hook else rngs

    # Each generator yields the reset noise, then the noise key, then the sampled parameters.
    noise_indices = (
        task.noise_indices
        if task.reset_noise and should_sample_state and not should_call_hook
        else []
    )
    noise_count = len(noise_indices)
    uniforms = np.empty((len(records), noise_count + layout.size - layout.noise_key_offset))
    for rng, row in zip(rngs, uniforms, strict=True):
        rng.random(out=row)
    records[:, noise_indices] += task.scale_reset_noise(uniforms[:, :noise_count])
    records[:, layout.noise_key_offset :] = uniforms[:, noise_count:]
    if ranges.size:
        parameters = records[:, layout.sampled_parameters]
        parameters[...] = ranges.sample_values(parameters)
    if should_call_hook:
        _sample_custom_starts(layout, records, rngs)


def _sample_custom_starts(
    layout: RecordLayout, records: FloatArray, rngs: Iterable[np.random.Generator]
) -> None:
    """Call `Task.sample_start` for each record, with that record's sampled parameters."""
    task, ranges, name = layout.signature.task, layout.signature.ranges, "sample_start's result"
    bound_task, states = task.bind_parameters({}), records[:, layout.state]
    for rng, record, state in zip(rngs, records, states, strict=True):
        if ranges.size:
            values = record[layout.sampled_parameters].tolist()
            bound_task = task.bind_parameters(ranges.unflatten_values(values))
        result = validation.validate_real_array(name, bound_task.sample_start(rng))
        if result.shape != state.shape:
            raise ValueError(f"{name} must have shape {state.shape}, not {result.shape}")
        state[:] = result
    if len(states):
        _validate_state(task, name, states, (len(states),))


def parse_reset_options(
    task: Task, options: Mapping[str, Any], batch_shape: tuple[int, ...] = ()
) -> ResetOptions:
    """Validate the options of `reset`, which apply to all of a batch or to each row."""
    names = "state", "time", *task.option_entries, *["reset_mask"] * len(batch_shape)
    validation.reject_unknown_names("option", options, names)
    time = validation.validate_real_array("time", options.get("time", 0.0))
    time = validation.validate_finite_array("time", time, batch_shape if time.ndim else ())
    ticks = np.rint(np.clip(time, 0, validation.MAX_MAGNITUDE) / task.tick)
    if np.abs(ticks * task.tick - time).max() > 1e-6:
        raise ValueError(
            f"time must be a multiple of {task.tick} s from 0 to {validation.MAX_MAGNITUDE:g}, "
            f"not {time}"
        )
    if (state := options.get("state")) is not None:
        state = _validate_state(task, "state", state, batch_shape)
    entries = {
        name: _validate_entries(name, options[name], batch_shape, len(indices))
        for name, indices in task.option_entries.items()
        if options.get(name) is not None
    }
    return ResetOptions(state, ticks, entries)


def _validate_state(
    task: Task, name: str, value: object, batch_shape: tuple[int, ...]
) -> FloatArray:
    state = _validate_entries(name, value, batch_shape, len(task.start))
    task.check_start(state)
    return state


def _validate_entries(
    name: str, value: object, batch_shape: tuple[int, ...], size: int
) -> FloatArray:
    array = validation.validate_real_array(name, value)
    array = validation.validate_finite_array(name, array, (*batch_shape[: array.ndim - 1], size))
    if (norm := np.abs(array).sum(axis=-1).max()) >= MAX_STATE:
        raise ValueError(f"the 1-norm of {name} must be below {MAX_STATE:g}, not {norm:g}")
    return array
