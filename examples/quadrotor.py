"""A planar quadrotor with gusts, one-sided thrust and random starts, trained to hover.

python examples/quadrotor.py
"""

from dataclasses import dataclass

import agents
import swim_envs
from swim_envs import maths


@dataclass(frozen=True, kw_only=True)
class Quadrotor(swim_envs.Task):
    """Hover at a target. The state is x, y, the tilt, their rates, the wind and the target."""

    mass: float = 0.5  # kg
    inertia: float = 0.004  # kg m^2
    arm_length: float = 0.17  # m
    drag: float = 0.1  # N s^2/m^2
    gust_speed: float = 1.0  # The standard deviation of the wind, m/s.
    gust_duration: float = 1.0  # Its correlation time, s.
    min_torque: float = 0.0  # A rotor cannot pull: an action of -1 gives no thrust.
    max_torque: tuple[float, float] = (5.0, 5.0)  # N

    start = (0.0,) * 9
    option_entries = {"target": (7, 8)}  # noqa: RUF012

    def sample_start(self, rng):
        x, y, tilt = rng.uniform(-1, 1, 3) * (2.0, 1.5, 0.8)
        return x, y, tilt, 0.0, 0.0, 0.0, rng.normal(0, self.gust_speed), 0.0, 0.0

    def rates(self, state, torque):
        _, _, tilt, vx, vy, tilt_rate, wind = state[:7]
        left, right = torque
        cos, sin = maths.cos_sin(tilt)
        drag_factor = self.drag * maths.sqrt((vx - wind) ** 2 + vy**2)
        ax = (-(left + right) * sin - drag_factor * (vx - wind)) / self.mass
        ay = ((left + right) * cos - drag_factor * vy) / self.mass - 9.81
        angular_acceleration = (right - left) * self.arm_length / self.inertia
        # An Ornstein-Uhlenbeck process. The noise is constant within a tick.
        noise_scale = self.gust_speed * maths.sqrt(2 / (self.gust_duration * self.tick))
        wind_rate = noise_scale * maths.normal() - wind / self.gust_duration
        return vx, vy, tilt_rate, ax, ay, angular_acceleration, wind_rate, 0.0, 0.0

    def reward(self, state, torque, time):
        return self.tick / (1 + self.info(state)["distance"] + 0.01 * state[5] ** 2)

    def observe(self, state, time):
        x, y, tilt, vx, vy, tilt_rate, _, target_x, target_y = state  # The wind is hidden.
        wrapped_tilt = maths.atan2(maths.sin(tilt), maths.cos(tilt))
        return x - target_x, y - target_y, wrapped_tilt, vx, vy, tilt_rate

    def info(self, state):
        return {"distance": maths.sqrt((state[0] - state[7]) ** 2 + (state[1] - state[8]) ** 2)}

    def points(self, state):
        x, y, tilt = state[:3]
        dx, dy = self.arm_length * maths.cos(tilt), self.arm_length * maths.sin(tilt)
        return (x - dx, y - dy), (x + dx, y + dy)

    def state_labels(self):
        positions = "x (m)", "y (m)", "tilt (rad)"
        rates = "vx (m/s)", "vy (m/s)", "tilt rate (rad/s)"
        return *positions, *rates, "wind (m/s)", "target x (m)", "target y (m)"

    def action_labels(self):
        return "left thrust (N)", "right thrust (N)"

    def get_training_defaults(self):
        ranges = {
            "mass": (0.8 * self.mass, 1.2 * self.mass),
            "gust_speed": (0, 2 * self.gust_speed),
        }
        return swim_envs.TrainingDefaults(randomization={"randomize": ranges})


swim_envs.register("Quadrotor-v0", Quadrotor, max_episode_steps=500, reward_threshold=3.0)

if __name__ == "__main__":
    controller = agents.search("Quadrotor-v0", progress=True).best
    _, info = agents.evaluate(
        "Quadrotor-v0", controller.policy, controller.parameters, episodes=1000, info=True
    )
    distances = info["distance"]
    print(f"Final distance: mean {distances.mean():.3f} m, maximum {distances.max():.3f} m")
    episode = agents.play(controller)
    episode.save("quadrotor.gif")
    episode.plot().savefig("quadrotor.png")
