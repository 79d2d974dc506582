"""Define a custom task, and train a controller for it on the compiled backend.

python examples/cart_pole.py
"""

import math
from dataclasses import dataclass

import agents
import swim_envs
from swim_envs.maths import cos, sin


@dataclass(frozen=True, kw_only=True)
class CartPole(swim_envs.Task):
    """The cart-pole of Barto, Sutton and Anderson (1983), with a continuous force.

    The state is the cart's position and velocity, then the pole's angle from upright and its
    angular velocity. Each dataclass field is a task parameter that `gym.make` accepts.
    """

    cart_mass: float = 1.0  # kg
    pole_mass: float = 0.1  # kg
    half_length: float = 0.5  # m
    gravity: float = 9.8  # m/s^2
    max_torque: float = 10.0  # The actuator limit, which in this task is a force in N.
    reset_noise: float = 0.05

    tick = 0.02  # The simulation time step, in s.
    start = (0.0, 0.0, 0.0, 0.0)  # The initial state.

    def rates(self, state, torque):
        """Return the time derivative of `state` under the force `torque[0]`."""
        _, velocity, angle, angular_velocity = state
        total_mass = self.cart_mass + self.pole_mass
        mass_moment = self.pole_mass * self.half_length
        force_term = (torque[0] + mass_moment * angular_velocity**2 * sin(angle)) / total_mass
        denominator = self.half_length * (4 / 3 - self.pole_mass * cos(angle) ** 2 / total_mass)
        angular_acceleration = (self.gravity * sin(angle) - cos(angle) * force_term) / denominator
        acceleration = force_term - mass_moment * angular_acceleration * cos(angle) / total_mass
        return velocity, acceleration, angular_velocity, angular_acceleration

    def reward(self, state, torque, time):
        return 1.0

    def terminated(self, state):
        x, _, angle, _ = state
        # The compiler traces these comparisons, so they are combined with `|` instead of `or`.
        return (abs(x) > 2.4) | (abs(angle) > math.radians(12))

    def points(self, state):
        """Return the positions of both ends of the pole, which the default renderer draws."""
        x, _, angle, _ = state
        length = 2 * self.half_length
        return (x, 0.0), (x + length * sin(angle), length * cos(angle))

    def state_labels(self):
        return "x (m)", "velocity (m/s)", "angle (rad)", "angular velocity (rad/s)"


swim_envs.register("MyCartPole-v0", CartPole, max_episode_steps=500, reward_threshold=475)

if __name__ == "__main__":
    # Domain randomization: each episode samples its own pole length.
    env_kwargs = {"randomize": {"half_length": (0.3, 0.8)}}
    run = agents.search("MyCartPole-v0", env_kwargs=env_kwargs, target=495)
    agents.play(run.best).save("cart_pole.gif")
    mean_return = run.best.returns(episodes=1000).mean()
    print(f"Mean return after {run.episodes} training episodes: {mean_return:.1f}")
