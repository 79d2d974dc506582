"""A backend whose episodes come from several variants of one task."""

import functools
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from agents.policies import EnvInterface, FittedPolicy
from agents.policies.normalization import merge_moments
from agents.rollouts.backend import RolloutBackend, RolloutBatch, RolloutResult
from agents.rollouts.compiled import CompiledBackend


class Component(NamedTuple):
    """A variant, its relative number of seeds, and the factor on its returns."""

    backend: CompiledBackend
    share: int
    weight: float


class MixtureBackend(RolloutBackend):
    """Divides the seeds of each batch among `components`. It does not support `collect_info`.

    Args:
        components: The variants. The first one gives `task` and `max_episode_steps`.
        interface: That of the policies, which are refitted to a variant with another time step.
    """

    def __init__(self, components: Sequence[Component], interface: EnvInterface) -> None:
        first = components[0].backend
        super().__init__(first.env_id, first.env_kwargs, first.reward_threshold)
        self.interface, self.task, self._components = interface, first.task, components
        self.max_episode_steps, self.is_stochastic = first.max_episode_steps, True
        self._cumulative_shares = [0, *accumulate(component.share for component in components)]
        self._get_fitted_policy = functools.lru_cache(4 * len(components))(_refit_policy)

    def run_batch(self, batch: RolloutBatch) -> RolloutResult:
        total_share = self._cumulative_shares[-1]
        offset = batch.seeds.start % total_share  # Rotates the seeds that do not divide evenly.
        bounds = [(len(batch.seeds) * n + offset) // total_share for n in self._cumulative_shares]
        results = []
        for (backend, _, weight), (start, stop) in zip(
            self._components, pairwise(bounds), strict=True
        ):
            if start < stop:
                fitted_policy = self._get_fitted_policy(batch.fitted_policy, backend.interface)
                part = batch._replace(fitted_policy=fitted_policy, seeds=batch.seeds[start:stop])
                result = backend.run_batch(part)
                if (penalties := result.smoothness_penalties) is not None:
                    result = result._replace(smoothness_penalties=weight * penalties)
                results.append(result._replace(returns=weight * result.returns))
        return _concatenate_results(results)


def _refit_policy(fitted_policy: FittedPolicy, interface: EnvInterface) -> FittedPolicy:
    is_fitted = fitted_policy.interface.dt == interface.dt
    return fitted_policy if is_fitted else fitted_policy.policy.fit(interface)


def _concatenate_results(results: Sequence[RolloutResult]) -> RolloutResult:
    """Join the columns of `results`. Constant episode lengths become their rounded mean."""
    if len(results) == 1:
        return results[0]
    columns: list[Any] = list(zip(*results, strict=True))
    returns, step_counts, _, moments, penalties, *_ = columns
    widths = [part.shape[1] for part in returns]
    has_constant_lengths = isinstance(step_counts[0], int)
    return RolloutResult(
        np.hstack(returns),
        round(np.dot(step_counts, widths) / sum(widths))
        if has_constant_lengths
        else np.hstack(step_counts),
        observation_moments=None if moments[0] is None else merge_moments(np.array(moments)),
        smoothness_penalties=None if any(x is None for x in penalties) else np.hstack(penalties),
    )
