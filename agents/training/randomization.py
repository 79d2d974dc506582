"""Domain randomization: the backends on which a robust search trains and selects."""

import math
from collections.abc import Mapping
from typing import Any

from agents.rollouts import RolloutBackend
from agents.rollouts.compiled import CompiledBackend
from agents.rollouts.mixture import Component, MixtureBackend
from swim_envs import Task, TrainingDefaults
from swim_envs.tasks.training import Phase, Variant


def make_training_backend(
    nominal_backend: RolloutBackend, defaults: TrainingDefaults, phase: Phase
) -> MixtureBackend:
    """Return a backend that runs the variants of `phase`."""
    assert isinstance(nominal_backend, CompiledBackend)

    def count_steps(task: Task, duration: float) -> int:
        return math.ceil(task.count_ticks(duration) / task.frame_skip)

    def make_component(variant: Variant) -> Component:
        def make_backend(step_limit: int) -> CompiledBackend:
            overrides = {**variant.overrides, "max_episode_steps": step_limit}
            return add_default_env_kwargs(nominal_backend, variant.env_kwargs, overrides)

        if variant.duration:  # The variant may have another time step, which a first backend gives.
            task = make_backend(count_steps(nominal_backend.task, variant.duration)).task
            step_limit = count_steps(task, variant.duration)
        else:
            step_limit = math.ceil(phase.horizon_factor * nominal_backend.max_episode_steps)
        return Component(make_backend(step_limit), variant.share, variant.weight)

    variants = phase.variants or [Variant(defaults.randomization)]
    return MixtureBackend(list(map(make_component, variants)), nominal_backend.interface)


def add_default_env_kwargs(
    backend: RolloutBackend, defaults: Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> CompiledBackend:
    """Return a backend with `defaults` added. The user's arguments and ranges take precedence."""
    assert isinstance(backend, CompiledBackend)
    ranges = {**defaults.get("randomize", {}), **(backend.task.randomize or {})}
    env_kwargs = {**defaults, **backend.env_kwargs, "randomize": ranges}
    return backend.with_env_kwargs(env_kwargs | dict(overrides or {}))
