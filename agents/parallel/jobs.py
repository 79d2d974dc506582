"""Runs independent jobs in local worker processes or on a Dask cluster."""

from collections.abc import Callable, Generator, Hashable, Iterator, Mapping
from concurrent import futures
from dataclasses import dataclass
from typing import Any, Self

from agents.parallel import processes

_CONNECT_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class JobFailure:
    """The result of a job that raised an exception or whose worker process died."""

    message: str  # The exception's type and text, on one line.

    @classmethod
    def from_exception(cls, error: BaseException) -> Self:
        return cls(" ".join(f"{type(error).__name__}: {error}".split()))

    def __str__(self) -> str:
        return self.message


def run_jobs[Key: Hashable, Result](
    jobs: Mapping[Key, Callable[[], Result]], worker_count: int, scheduler: str | None
) -> Generator[tuple[Key, Result | JobFailure], None, None]:
    """Run `jobs` in parallel. The failure of one job does not affect the others.

    Args:
        jobs: Functions without arguments. Any that cannot be pickled run last, in this process.
        worker_count: The maximum number of local worker processes.
        scheduler: The address of a Dask scheduler to use instead of local processes.

    Yields:
        Each job's key with its result or a `JobFailure`, in order of completion.

    Raises:
        ImportError: If `scheduler` is given and Dask is not installed.
    """
    if scheduler or (worker_count > 1 and len(jobs) > 1 and processes.can_start_processes()):
        # Jobs are sent as bytes, so that an unpickling error in a worker fails only that job.
        payloads = {
            key: payload
            for key, job in jobs.items()
            if (payload := processes.serialize_payload(job))
        }
        if scheduler:
            yield from _run_on_cluster(payloads, scheduler)
        else:
            yield from _run_in_processes(payloads, worker_count)
        jobs = {key: job for key, job in jobs.items() if key not in payloads}
    for key, job in jobs.items():
        yield key, _run_job(job)


def _run_job[Result](job: Callable[[], Result] | bytes) -> Result | JobFailure:
    """Call a job, which may be serialized, and convert an exception to a `JobFailure`."""
    try:
        function = processes.deserialize_payload(job) if isinstance(job, bytes) else job
        return function()
    except Exception as error:
        return JobFailure.from_exception(error)


def _run_in_processes[Key: Hashable](
    payloads: dict[Key, bytes], worker_count: int
) -> Iterator[tuple[Key, Any]]:
    pending = dict(payloads)
    should_isolate = False
    while pending:
        # A job that kills its worker breaks the whole pool. The oldest pending job then runs in
        # isolation, so that a failure is attributed only to the job that caused it.
        keys = list(pending)[:1] if should_isolate else list(pending)
        pool = processes.create_process_pool(min(worker_count, len(keys)))
        try:
            keys_by_future = {pool.submit(_run_job, pending[key]): key for key in keys}
            for future in futures.as_completed(keys_by_future):
                result, key = future.result(), keys_by_future.pop(future)
                del pending[key]
                yield key, result
            should_isolate = False
        except Exception as error:
            if should_isolate:
                del pending[keys[0]]
                yield keys[0], JobFailure.from_exception(error)
            should_isolate = not should_isolate
        finally:
            pool.shutdown(wait=bool(pending), kill_workers=bool(pending))


def _run_on_cluster[Key: Hashable](
    payloads: dict[Key, bytes], scheduler: str
) -> Iterator[tuple[Key, Any]]:
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise ImportError(
            f"scheduler={scheduler!r} requires the dask extra: pip install 'dask[distributed]'"
        ) from None

    # A nested function is pickled by value, so a worker that lacks this package can load it and
    # then report an ordinary ImportError.
    def run_on_worker(payload: bytes) -> Any:
        from agents.parallel.jobs import _run_job

        return _run_job(payload)

    with Client(scheduler, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False) as client:
        batches = [list(payloads)]
        while batches:
            batch = batches.pop()
            keys_by_future = {
                client.submit(run_on_worker, payloads[key], pure=False): key for key in batch
            }
            for future in as_completed(keys_by_future, loop=client.loop):
                key = keys_by_future.pop(future)
                try:
                    result = future.result()
                except Exception as error:
                    # Dask fails every job that was queued on a dead worker. Retry each separately.
                    if isinstance(error, KilledWorker) and len(batch) > 1:
                        batches.append([key])
                        continue
                    result = JobFailure.from_exception(error)
                yield key, result
