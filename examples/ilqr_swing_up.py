"""Swing the pendulum up by iLQR and balance it by LQR, with the Jacobians of `swim_envs.Model`.

python examples/ilqr_swing_up.py
"""

import numpy as np

import agents
import swim_envs

ENV_ID, ENV_KWARGS = "DoublePendulumSwingUp-v0", {"frame_skip": 2, "max_episode_steps": 400}
HORIZON = 200  # The length of the planned trajectory, in steps.

# Quadratic cost weights on the state, which is zero when upright, and on the torque.
Q, R = np.diag([0.2, 0.2, 0.02, 0.02]), 0.05 * np.eye(2)

model = swim_envs.Model(ENV_ID, **ENV_KWARGS)
torque_limit = 0.9 * model.max_torque  # The remaining 10% is reserved for feedback.


def step_riccati(A, B, value_hessian):
    """Take one backward step of the Riccati recursion.

    Returns:
        The Hessian of the cost with respect to the torque, the feedback gain, and the Hessian of
        the value function one step earlier.
    """
    torque_hessian = R + B.T @ value_hessian @ B
    gain = -np.linalg.solve(torque_hessian, B.T @ value_hessian @ A)
    return torque_hessian, gain, Q + A.T @ value_hessian @ (A + B @ gain)


def solve_lqr():
    """Return the LQR gain and cost-to-go matrix at the upright equilibrium."""
    A, B = model.linearize(np.zeros(4), np.zeros(2))
    value_hessian = Q
    for _ in range(1000):  # The linearization is time-invariant, so the recursion converges.
        _, gain, value_hessian = step_riccati(A, B, value_hessian)
    return gain, value_hessian


lqr_gain, Q_final = solve_lqr()


def compute_cost(states, torques):
    """Return the cost of `states` (..., HORIZON + 1, 4) and `torques` (..., HORIZON, 2)."""
    running_cost = ((states[..., :-1, :] @ Q) * states[..., :-1, :]).sum((-2, -1))
    torque_cost = ((torques @ R) * torques).sum((-2, -1))
    final_cost = ((states[..., -1, :] @ Q_final) * states[..., -1, :]).sum(-1)
    return running_cost + torque_cost + final_cost


def run_backward_pass(states, torques):
    """Return the feedback gain and the feedforward torque update for each step of a trajectory."""
    A, B = model.linearize(states[:-1], torques)  # One call linearizes the whole trajectory.
    value_hessian, value_gradient = Q_final, Q_final @ states[-1]
    gains, feedforwards = [], []
    for t in reversed(range(HORIZON)):
        torque_hessian, gain, earlier_hessian = step_riccati(A[t], B[t], value_hessian)
        torque_gradient = R @ torques[t] + B[t].T @ value_gradient
        feedforward = -np.linalg.solve(torque_hessian, torque_gradient)
        # Exclude each saturated actuator whose update points further beyond its limit.
        is_free = np.abs(torques[t] + 1e-3 * np.sign(feedforward)) < torque_limit
        if not is_free.all():
            free_B = B[t] * is_free
            torque_hessian, gain, earlier_hessian = step_riccati(A[t], free_B, value_hessian)
            feedforward = -np.linalg.solve(torque_hessian, torque_gradient * is_free)
        value_hessian = earlier_hessian
        value_gradient = Q @ states[t] + A[t].T @ value_gradient + gain.T @ torque_gradient
        gains.append(gain)
        feedforwards.append(feedforward)
    return gains[::-1], feedforwards[::-1]


def run_line_search(states, torques, gains, feedforwards):
    """Simulate 16 step sizes as one batch, and return the states and torques of lowest cost."""
    step_sizes = 0.5 ** np.arange(16)[:, np.newaxis]
    new_states, new_torques = [np.tile(model.start, (len(step_sizes), 1))], []
    for t in range(HORIZON):
        feedback = (new_states[-1] - states[t]) @ gains[t].T
        torque = torques[t] + step_sizes * feedforwards[t] + feedback
        new_torques.append(np.clip(torque, -torque_limit, torque_limit))
        new_states.append(model.step(new_states[-1], new_torques[-1]))
    new_states, new_torques = np.stack(new_states, axis=1), np.stack(new_torques, axis=1)
    best_index = np.nanargmin(compute_cost(new_states, new_torques))
    return new_states[best_index], new_torques[best_index]


def solve_ilqr():
    """Return the states, torques and feedback gains of a swing-up trajectory."""
    torques = np.zeros((HORIZON, 2))
    states = np.vstack([model.start, model.rollout(model.start, torques)[0]])
    for _ in range(100):
        gains, feedforwards = run_backward_pass(states, torques)
        states, torques = run_line_search(states, torques, gains, feedforwards)
    return states, torques, gains


class TrackingController:
    """Tracks a trajectory with its time-varying gains, and then balances by LQR."""

    def __init__(self, states, torques, gains):
        self.states, self.torques, self.gains = states, torques, gains
        self.step_index, self.angles = 0, model.start[:2]

    def __call__(self, observation):
        # The observation has the cosine and sine of each angle, then the angular velocities / 10.
        wrapped_angles = np.arctan2(observation[[1, 3]], observation[[0, 2]])
        self.angles = np.unwrap([self.angles, wrapped_angles], axis=0)[1]
        state = np.append(self.angles, 10 * observation[4:6])
        t = self.step_index
        self.step_index += 1
        if t < HORIZON:
            torque = self.torques[t] + self.gains[t] @ (state - self.states[t])
        else:
            torque = lqr_gain @ state
        return torque / model.max_torque


episode = agents.play(TrackingController(*solve_ilqr()), ENV_ID, ENV_KWARGS)
episode.plot().savefig("ilqr.png")
print(f"Return: {episode.total:.6f}")
