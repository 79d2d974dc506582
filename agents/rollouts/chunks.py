"""Runs a batch of episodes in chunks, each packed into blocks of SIMD lanes."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from agents.policies import FittedPolicy
from agents.rollouts.kernel import AccumulatorLayout
from swim_envs.arrays import FloatArray, allocate_aligned
from swim_envs.simulation.layout import RecordLayout

MAX_RK4_STEPS_PER_CALL = 1_000_000  # Per thread. Ctrl-C waits for a kernel call to return.
_MAX_IN_FLIGHT = 2  # Chunks, so that threads have work while the next chunk is packed.

# `launch(block_count, *arrays)` starts a kernel, and returns the function that waits for it.
type Launcher = Callable[..., Callable[[], None]]


class ChunkPlan(NamedTuple):
    """The episodes from `start` up to `stop`, and the kernel that runs them."""

    start: int
    stop: int
    lane_count: int
    launch: Launcher


class EpisodeSet(NamedTuple):
    """One episode for each row of `parameters` and each of `initial_records`."""

    layout: RecordLayout
    workspace_size: int
    fitted_policy: FittedPolicy
    parameters: FloatArray
    initial_records: FloatArray
    step_limit: int
    dtype: str


class Chunk:
    """The buffers of one `ChunkPlan`. Long episodes take several launches."""

    def __init__(self, plan: ChunkPlan, episodes: EpisodeSet) -> None:
        self.plan, self._episodes = plan, episodes
        self._workspace, self._parameter_blocks = _pack_blocks(plan, episodes)
        self._completed_steps = 0

    def launch(self) -> None:
        """Start the kernel on the next steps."""
        layout, _, fitted_policy, _, _, step_limit, dtype = self._episodes
        block_count, workspace_size, lane_count = self._workspace.shape
        max_steps = MAX_RK4_STEPS_PER_CALL // (layout.signature.rk4_step_count * lane_count)
        step_count = min(max(1, max_steps), step_limit - self._completed_steps)
        control = [step_count, not self._completed_steps, workspace_size, fitted_policy.size]
        self._completed_steps += step_count
        self._wait_for_kernel = self.plan.launch(
            block_count,
            np.array(control),
            layout.signature.constants.astype(dtype, copy=False),
            self._workspace,
            self._parameter_blocks,
            *fitted_policy.get_constant_arrays(dtype),
        )

    def wait(self) -> bool:
        """Wait for the last launch, and return whether all episodes have ended."""
        self._wait_for_kernel()
        if self._completed_steps == self._episodes.step_limit:
            return True
        terminated_offset = self._episodes.layout.size + AccumulatorLayout.TERMINATED
        return bool(self._workspace[:, terminated_offset].all())

    def copy_accumulators(self, destination: FloatArray) -> None:
        """Fill this chunk's rows of `destination` with the leading accumulators."""
        start, stop, _, _ = self.plan
        offset, column_count = self._episodes.layout.size, destination.shape[1]
        rows = self._workspace[:, offset : offset + column_count].swapaxes(1, 2)
        destination[start:stop] = rows.reshape(-1, column_count)[: stop - start]


def run_chunks(plans: Iterable[ChunkPlan], episodes: EpisodeSet, column_count: int) -> FloatArray:
    """Return the first `column_count` accumulators of each episode, one episode per row."""
    episode_count = len(episodes.parameters) * len(episodes.initial_records)
    accumulators = np.empty((episode_count, column_count))
    in_flight: deque[Chunk] = deque()

    def wait_for_oldest() -> None:
        chunk = in_flight.popleft()
        if chunk.wait():
            chunk.copy_accumulators(accumulators)
        else:
            chunk.launch()
            in_flight.append(chunk)

    for plan in plans:
        while len(in_flight) == _MAX_IN_FLIGHT:
            wait_for_oldest()
        in_flight.append(Chunk(plan, episodes))
        in_flight[-1].launch()
    while in_flight:
        wait_for_oldest()
    return accumulators


def _pack_blocks(plan: ChunkPlan, episodes: EpisodeSet) -> tuple[FloatArray, FloatArray]:
    """Return the workspace and the parameters, each of shape (blocks, entries, lanes)."""
    start, stop, lane_count, _ = plan
    layout, workspace_size, fitted_policy, parameters, initial_records, _, dtype = episodes
    block_count = -(-(stop - start) // lane_count)
    row_count = block_count * (workspace_size + fitted_policy.size)
    buffer = allocate_aligned(row_count, lane_count, dtype=dtype)
    workspace = buffer[: block_count * workspace_size].reshape(block_count, -1, lane_count)
    parameter_blocks = buffer[block_count * workspace_size :].reshape(block_count, -1, lane_count)

    candidates = np.arange(start, start + block_count * lane_count).reshape(block_count, lane_count)
    if len(initial_records) == 1:
        workspace[:, : layout.size] = initial_records.T
    else:
        candidates, record_indices = np.divmod(candidates, len(initial_records))
        workspace[:, : layout.size] = initial_records.take(record_indices, axis=0).swapaxes(1, 2)
    # Padding lanes repeat the last candidate.
    parameter_blocks[...] = parameters.take(candidates, axis=0, mode="clip").swapaxes(1, 2)
    return workspace, parameter_blocks
