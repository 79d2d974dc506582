"""The CUDA backend: one episode per GPU thread. Needs the `cuda` extra."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from agents.rollouts.chunks import Launcher
from agents.rollouts.compiled import CompiledBackend, KernelVariant

_MAX_FLOATS_PER_LAUNCH = 2**26  # Bounds the GPU memory. Larger batches take several launches.
_WORKSPACE_INDEX = 2  # Among the kernel's arguments; the only one that the kernel writes.


class CudaBackend(CompiledBackend):
    """Runs the compiled backend's kernel on an NVIDIA GPU, with bitwise equal results."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        if sys.version_info >= (3, 15):
            raise ValueError(
                "device='cuda' requires Python 3.14, because numba-cuda has no build for later "
                "versions: use Python 3.14, or device='cpu'"
            )
        try:
            from numba import cuda

            is_available = cuda.is_available()
        except (ImportError, RuntimeError):  # Some versions report a missing driver this way.
            is_available = False
        if not is_available:
            raise ValueError(
                "device='cuda' needs an NVIDIA GPU, its driver and the cuda extra (numba-cuda), "
                "and no GPU was found: use device='cpu'"
            )

    def _split_episodes(
        self, variant: KernelVariant, episode_count: int
    ) -> Iterator[tuple[int, int, int]]:
        from swim_envs.compiler.cuda import THREADS_PER_BLOCK

        fitted_policy = variant.fitted_policy
        floats_per_block = THREADS_PER_BLOCK * (fitted_policy.size + fitted_policy.memory_size + 64)
        chunk_size = THREADS_PER_BLOCK * max(1, _MAX_FLOATS_PER_LAUNCH // floats_per_block)
        for start in range(0, episode_count, chunk_size):
            yield start, min(start + chunk_size, episode_count), THREADS_PER_BLOCK

    def _make_launcher(
        self, variant: KernelVariant, lane_count: int, worker_count: int
    ) -> Launcher:
        from numba import cuda

        from swim_envs.compiler.cuda import compile_kernel

        kernel = self._get_kernel(variant, "cuda", compile_kernel)

        def launch(block_count: int, *arrays: np.ndarray) -> Callable[[], None]:
            device_arrays = [cuda.to_device(array.reshape(-1)) for array in arrays]
            kernel[block_count, lane_count](*device_arrays)

            def wait() -> None:
                device_arrays[_WORKSPACE_INDEX].copy_to_host(arrays[_WORKSPACE_INDEX].reshape(-1))

            return wait

        return launch
