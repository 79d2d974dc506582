"""SwimmerTarget-v0. It uses only the names that docs/extending.md gives a user's task."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from swim_envs.maths import Real, sqrt
from swim_envs.tasks.swimmer import NLinkSwimmer
from swim_envs.tasks.training import Phase, TrainingDefaults

SUCCESS_DISTANCE = 0.5  # m


@dataclass(frozen=True, kw_only=True)
class TargetSwimmer(NLinkSwimmer):
    """Swim to a target and stay there. The state ends with the target's position (m).

    Args:
        target_distance: From the start to the target (m), whose bearing is uniformly random.
    """

    target_distance: float = 5.0

    @property
    def start(self) -> Sequence[float]:  # type: ignore[override]
        return *super().start, 0.0, 0.0

    @property
    def option_entries(self) -> dict[str, Sequence[int]]:  # type: ignore[override]
        return {"target": (-2, -1)}

    def sample_start(self, rng: np.random.Generator) -> ArrayLike:
        bearing, state = rng.uniform(-math.pi, math.pi), np.array(super().sample_start(rng))
        state[-2:] = [self.target_distance * x for x in (math.cos(bearing), math.sin(bearing))]
        return state

    def rates(self, state: Sequence[Real], torque: Sequence[Real]) -> Sequence[Real]:
        return *super().rates(state, torque), 0.0, 0.0

    def reward(self, state: Sequence[Real], torque: Sequence[Real], time: Real) -> dict[str, Real]:
        return {
            "reward_distance": -self.tick * _compute_distance(state),
            "reward_ctrl": super().reward(state, torque, time)["reward_ctrl"],
        }

    def observe(self, state: Sequence[Real], time: Real) -> Sequence[Real]:
        cos, sin, *others = super().observe(state, time)
        dx, dy = state[-2] - state[0], state[-1] - state[1]
        return cos, sin, *others, cos * dx + sin * dy, cos * dy - sin * dx

    def info(self, state: Sequence[Real]) -> dict[str, Any]:
        distance = _compute_distance(state)
        return {
            "x_position": state[0],
            "y_position": state[1],
            "distance": distance,
            "is_success": distance < SUCCESS_DISTANCE,
        }

    def check(self) -> None:
        super().check()
        if self.target_distance < 0:
            raise ValueError(f"target_distance must be at least 0, not {self.target_distance}")
        if self.reward_form != "speed":
            raise ValueError(f"reward_form={self.reward_form!r} does not apply to SwimmerTarget-v0")

    def state_labels(self) -> Sequence[str]:
        return *super().state_labels(), "target x (m)", "target y (m)"

    def observation_labels(self) -> Sequence[str]:
        return *super().observation_labels(), "target ahead", "target left"

    def observation_bounds(self) -> tuple[ArrayLike, ArrayLike]:
        low, high = super().observation_bounds()
        return np.append(low, [-math.inf] * 2), np.append(high, [math.inf] * 2)

    def get_training_defaults(self) -> TrainingDefaults:
        defaults = super().get_training_defaults()
        distances = 0.3 * self.target_distance, 1.3 * self.target_distance
        ranges = defaults.randomization["randomize"] | {"target_distance": distances}
        return replace(
            defaults,
            policy="steered-cpg",
            budget=None,
            randomization={**defaults.randomization, "randomize": ranges},
            start_count=6,
            exploration=Phase(episodes=8_000, episodes_per_candidate=4),
            finetuning=Phase(episodes=130_000, episodes_per_candidate=16),
            population_size=32,
            nominal_policy="steered-cpg",
        )


def _compute_distance(state: Sequence[Real]) -> Real:
    return sqrt((state[-2] - state[0]) ** 2 + (state[-1] - state[1]) ** 2)
