"""Worker processes that share this process's registered environment ids and exit with it."""

import contextlib
import functools
import multiprocessing
import os
import pickle
import threading
import time
from typing import Any

import gymnasium as gym

from swim_envs import validation

type ProcessPool = Any  # A `loky.ProcessPoolExecutor`. loky is imported on first use.

MAX_WORKERS = 1024

_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_PARENT_POLL_SECONDS = 0.3


def resolve_worker_count(workers: int | None) -> int:
    """Validate `workers`, or return the number of available cores if it is None."""
    if workers is None:
        return _count_available_cores()
    return validation.validate_integer("workers", workers, 1, MAX_WORKERS)


@functools.cache
def _count_available_cores() -> int:
    import loky

    return loky.cpu_count()  # Respects CPU affinity and container limits.


def can_start_processes() -> bool:
    """Return False in a daemonic process, such as a `multiprocessing.Pool` worker."""
    return not multiprocessing.current_process().daemon


def create_process_pool(worker_count: int) -> ProcessPool:
    """Create an unshared pool, so that searches in different threads do not interfere."""
    import loky

    return loky.ProcessPoolExecutor(
        worker_count,
        initializer=_exit_with_parent,
        initargs=(os.getpid(),),
        env=dict.fromkeys(_THREAD_COUNT_VARIABLES, "1"),
    )


def _exit_with_parent(parent_pid: int) -> None:
    """Start a thread that terminates this worker process when its parent exits."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    # On Windows, the direct parent may be a launcher. Elsewhere, a mismatch means it has exited.
    if os.name != "nt" or os.getppid() == parent_pid:
        threading.Thread(target=poll_parent, daemon=True).start()


def serialize_payload(content: object) -> bytes | None:
    """Pickle `content` with the registered environment specs. Return None if that is impossible."""
    import cloudpickle

    serialized_specs = []
    for spec in gym.registry.values():
        if not str(spec.entry_point).startswith("gymnasium."):
            with contextlib.suppress(pickle.PicklingError, TypeError):
                serialized_specs.append(cloudpickle.dumps(spec))
    with contextlib.suppress(pickle.PicklingError, TypeError):
        return cloudpickle.dumps((serialized_specs, cloudpickle.dumps(content)))
    return None


def deserialize_payload(payload: bytes) -> Any:
    """Return the content of `payload`, and register those of its specs that are missing here."""
    serialized_specs, serialized_content = pickle.loads(payload)
    content = pickle.loads(serialized_content)
    for serialized_spec in serialized_specs:
        with contextlib.suppress(ImportError):  # The content may not need this environment.
            spec = pickle.loads(serialized_spec)
            gym.registry.setdefault(spec.id, spec)
    return content
