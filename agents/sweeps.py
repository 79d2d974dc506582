"""Sensitivity analysis: a controller's return against each physical parameter, noise and delay."""

import html
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from agents import tables
from agents.controller import Controller
from agents.evaluation import validate_and_run
from agents.rollouts import open_backend
from agents.rollouts.compiled import CompiledBackend
from agents.storage import files
from swim_envs import Task, validation
from swim_envs.arrays import FloatArray
from swim_envs.tasks import DoublePendulum, Swimmer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEFAULT_VALUE_COUNT = 21
_DEFAULT_RELATIVE_RANGE = 0.25  # The fraction of the nominal value to sweep on either side.
_DEFAULT_MAX_DELAY = 10
_DEFAULT_RESET_NOISE = 0.1
_DEFAULT_PUSH_RATE = 0.5  # Per second, while another push parameter is swept.
_MIN_SUCCESS_RATE = 0.9  # A controller works at a value if it succeeds this often.
# Parameters of the built-in tasks that define the reward or a numerical limit.
_NONPHYSICAL_NAMES = {
    DoublePendulum: (
        "cost_start",
        "max_speed",
        *(f"{x}_cost_weight" for x in ("rate", "torque", "power", "time")),
    ),
    Swimmer: ("ctrl_cost_weight",),
}


@dataclass(frozen=True, repr=False)
class Sweep:
    """The result of `sweep`. Each dictionary is keyed by the name of a task parameter.

    Attributes:
        values: The values that were evaluated.
        returns: The returns, of shape (values, episodes). NaN where the simulation diverged, or
            where a value of the default range is invalid for the task.
        nominal_values: The value in the controller's environment.
        threshold: The minimum return of a successful episode, or None if the task defines none.
        omitted: The physical parameters that have no default range, because their value is zero.
    """

    values: dict[str, list[Any]]
    returns: dict[str, FloatArray]
    nominal_values: dict[str, Any]
    threshold: float | None
    omitted: tuple[str, ...] = ()

    def get_success_rates(self, name: str) -> FloatArray:
        """Return the fraction of successful episodes at each value; NaN without a threshold."""
        if self.threshold is None:
            return np.full(len(self.values[name]), np.nan)
        return (self.returns[name] >= self.threshold).mean(axis=1)

    def plot(self) -> "Figure":
        """Plot the returns against each parameter.

        Returns:
            A new pyplot figure, with one panel per parameter.
        """
        from agents import plots

        return plots.create_figure(plots.sweep, self)

    def save(self, path: files.PathLike) -> None:
        """Write a CSV file with the mean return, minimum return and success rate at each value.

        Args:
            path: The file to write. Missing parent directories are created.
        """
        rows = (
            (name, _to_csv_cell(value), float(returns.mean()), float(returns.min()), float(rate))
            for name, values in self.values.items()
            for value, returns, rate in zip(
                values, self.returns[name], self.get_success_rates(name), strict=True
            )
        )
        files.write_csv(path, ("keyword", "value", "mean", "min", "success_rate"), rows)

    def _build_table(self) -> tables.Rows:
        rows = [
            [
                "parameter",
                "from",
                "to",
                "return at first",
                "at middle",
                "at last",
                "success",
                "works for",
            ]
        ]
        for name, values in self.values.items():
            value_range = map(_format_value, (values[0], values[-1]))
            means = self.returns[name].mean(axis=1)[[0, len(values) // 2, -1]]
            success_rate = self.get_success_rates(name).mean()
            success_cell = "-" if self.threshold is None else f"{success_rate:.0%}"
            rows.append(
                [
                    name,
                    *value_range,
                    *(f"{mean:.4g}" for mean in means),
                    success_cell,
                    self._format_success_range(name),
                ]
            )
        return rows

    def _format_success_range(self, name: str) -> str:
        """Describe the longest run of consecutive values at which the controller works."""
        if self.threshold is None:
            return "-"
        pairs = zip(
            self.values[name], self.get_success_rates(name) >= _MIN_SUCCESS_RATE, strict=True
        )
        groups = itertools.groupby(pairs, key=lambda pair: pair[1])
        runs = [[value for value, _ in group] for is_working, group in groups if is_working]
        longest = max(runs, key=len, default=[])
        if len(longest) in (0, len(self.values[name])):
            return "all" if longest else "none"
        return f"{_format_value(longest[0])} to {_format_value(longest[-1])}"

    def _list_notes(self) -> list[str]:
        return [
            f"Omitted {name}, whose value is 0: pass `keywords`, or --range {name}=LOW:HIGH"
            for name in self.omitted
        ]

    def __repr__(self) -> str:
        return "\n".join([tables.format_text_table(self._build_table()), *self._list_notes()])

    def _repr_html_(self) -> str:
        from agents import plots

        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._list_notes())
        table = tables.format_html_table(self._build_table())
        return table + notes + plots.render_html(plots.sweep, self)


def sweep(
    controller: Controller,
    keywords: Mapping[str, Iterable[Any]] | None = None,
    *,
    env: str | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    episodes: int = 100,
    seed: int = 0,
    workers: int | None = None,
    device: str = "cpu",
) -> Sweep:
    """Evaluate `controller` while varying one task parameter at a time.

    Initial states use `reset_noise=0.1`, unless the environment sets its own.

    Args:
        controller: The controller to evaluate.
        keywords: The values to evaluate for each task parameter. By default, each physical
            parameter spans 25% on either side of its nominal value, `actuator_response` spans 0.1
            to 2, and noise, delay and pushes increase from zero.
        env: The id of a built-in or registered task. Defaults to `controller.env_id`.
        env_kwargs: Keyword arguments for the environment, as in `Controller.returns`.
        episodes: The number of episodes per value.
        seed: At every value, episode `k` starts from `reset(seed=seed + k)`.
        workers: The maximum number of CPU cores to use. Defaults to all.
        device: "cpu" or "cuda".

    Returns:
        The return of every episode. It prints as a table.

    Raises:
        ValueError: If an argument or a value in `keywords` is invalid, or the environment is not a
            `swim_envs` task.
    """
    if not isinstance(controller, Controller):
        raise ValueError(f"controller must be a Controller, not {controller!r}")
    source, base_kwargs = controller.resolve_environment(env, env_kwargs)
    with open_backend(source, base_kwargs, workers, device) as backend:
        if not (isinstance(backend, CompiledBackend) and (task := backend.task)):
            raise ValueError(
                f"env must be a built-in id or one from swim_envs.register, not {source!r}: "
                "a sweep varies task parameters"
            )
    values = _validate_sweep_values(keywords) or _get_default_values(task)
    omitted = () if keywords else tuple(_get_physical_parameters(task).keys() - values.keys())

    def compute_returns(name: str, value: object) -> FloatArray:
        other_ranges = {
            key: bounds for key, bounds in (task.randomize or {}).items() if key != name
        }
        swept_kwargs = {
            "reset_noise": task.reset_noise or _DEFAULT_RESET_NOISE,
            **base_kwargs,
            "randomize": other_ranges,
            name: value,
        }
        if name in ("push_torque", "push_duration"):
            swept_kwargs["push_rate"] = task.push_rate or _DEFAULT_PUSH_RATE
        if name == "gear_ratio" and isinstance(task, DoublePendulum) and not task.rotor_inertia:
            raise ValueError("gear_ratio has no effect at rotor_inertia=0: set that in env_kwargs")
        if name == "tick":  # The episode keeps its duration.
            tick_ratio = task.tick / validation.validate_positive("tick", value)
            swept_kwargs["max_episode_steps"] = math.ceil(
                round(backend.max_episode_steps * tick_ratio, 6)
            )
        try:
            swept_backend = backend.with_env_kwargs(swept_kwargs)
        except ValueError:
            if keywords:
                raise
            return np.full(episodes, np.nan)  # A default range may exceed the task's limits.
        interface = controller.interface.adapt_to_env(swept_backend.interface)
        fitted_policy = controller.policy.fit(interface)
        candidates = controller.parameters[np.newaxis]
        return validate_and_run(swept_backend, fitted_policy, candidates, episodes, seed).returns[0]

    returns = {
        name: np.array([compute_returns(name, value) for value in values[name]]) for name in values
    }
    nominal_task = task.bind_parameters({})
    nominal_values = {name: getattr(nominal_task, name, None) for name in values}
    if "push_torque" in values and not task.push_rate:
        nominal_values["push_torque"] = 0.0  # The environment itself has no pushes.
    return Sweep(values, returns, nominal_values, backend.reward_threshold, tuple(sorted(omitted)))


def _validate_sweep_values(keywords: object) -> dict[str, list[Any]]:
    """Return the `keywords` argument of `sweep` as a dictionary of non-empty lists."""
    value_lists = {}
    for name, values in validation.validate_mapping("keywords", keywords).items():
        is_iterable = isinstance(values, Iterable) and not isinstance(values, str)
        value_lists[name] = list(values) if is_iterable else []
        if not value_lists[name]:
            raise ValueError(
                f"keywords[{name!r}] must be a non-empty iterable of values, not {values!r}"
            )
    return value_lists


def _get_physical_parameters(task: Task) -> dict[str, Any]:
    excluded: tuple[str, ...] = next(
        (x for cls, x in _NONPHYSICAL_NAMES.items() if isinstance(task, cls)), ()
    )
    excluded = *excluded, "actuator_response", "action_delay"
    if isinstance(task, DoublePendulum) and not task.rotor_inertia:
        excluded = *excluded, "gear_ratio"  # It has no effect.
    return {name: value for name, value in task.physics.items() if name not in excluded}


def _get_default_values(task: Task) -> dict[str, list[Any]]:
    """Return evenly spaced values for each physical parameter, and for the disturbances."""
    factors = [1 - _DEFAULT_RELATIVE_RANGE, 1 + _DEFAULT_RELATIVE_RANGE]
    parameters = _get_physical_parameters(task)
    bounds = {name: np.multiply.outer(factors, x) for name, x in parameters.items() if np.any(x)}
    if isinstance(task, DoublePendulum):  # Its joint losses default to zero.
        dynamics = task.bind_parameters({}).dynamics
        bounds.setdefault("damping", np.array([0.0, 1.5 * dynamics.inertia2]))
        bounds.setdefault("friction", np.array([0.0, 0.1 * dynamics.gravity_torque2]))
        max_rotor_inertia = dynamics.inertia2 / max(task.gear_ratio, 1) ** 2
        bounds.setdefault("rotor_inertia", np.array([0.0, 0.2 * max_rotor_inertia]))
    bounds["observation_noise"] = np.array([[0.0, 0.0], [0.05, 0.5]])
    bounds["action_noise"] = np.array([0.0, 0.5])
    bounds["actuator_response"] = np.array([0.1, 2.0])
    bounds["push_torque"] = np.array([0.0, max(task.get_torque_limits())])
    values = {
        name: np.linspace(low, high, _DEFAULT_VALUE_COUNT).tolist()
        for name, (low, high) in bounds.items()
    }
    return values | {"action_delay": list(range(_DEFAULT_MAX_DELAY + 1))}


def _to_csv_cell(value: ArrayLike) -> float | str:
    """Return a number, unless `value` is text or has unequal elements."""
    elements = np.unique(np.ravel(value))
    is_number = len(elements) == 1 and elements.dtype.kind in "fiu"
    return round(elements[0].item(), 12) if is_number else _format_value(value)


def _format_value(value: ArrayLike) -> str:
    """Format the distinct elements of a scalar or vector parameter, separated by spaces."""
    elements = (
        f"{element:.4g}" if isinstance(element, float) else str(element)
        for element in np.ravel(value)
    )
    return " ".join(dict.fromkeys(elements))
