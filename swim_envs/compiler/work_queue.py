"""A thread pool that runs the blocks of compiled kernels while Python continues.

One generation of a search takes about as long as waking a thread and passing it the GIL. The queue
is therefore native code: workers poll it between jobs, and never need the GIL.
"""

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from string import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray

from swim_envs.arrays import allocate_aligned
from swim_envs.compiler.buffers import trace_block_kernel
from swim_envs.compiler.codegen import generate_llvm_ir
from swim_envs.compiler.cpu import Kernel, build_python_callable, format_function_pointer

_MAX_IDLE_POLLS = 2000  # Polls of an empty queue, under 1 us each, before a worker sleeps.
_UNFINISHED_COUNT, _BLOCK_COUNT, _FIRST_ARRAY = 0, 1, 5  # Field indices of %Job.

_DEFINITIONS = """
%Queue = type {i64, ptr, ptr}  ; Spin lock; first and last job that has unclaimed blocks.
; Unfinished, total and claimed block counts; next job; kernel; kernel arguments.
%Job = type {i64, i64, i64, ptr, ptr, [0 x ptr]}

define internal void @lock(ptr %queue) {
  br label %try
try:
  %previous = atomicrmw xchg ptr %queue, i64 1 acquire
  %is_acquired = icmp eq i64 %previous, 0
  br i1 %is_acquired, label %done, label %retry
retry:
  call void $yield_thread()
  br label %try
done:
  ret void
}
"""

# The body of `enqueue(queue, job, *arrays)`, after the array pointers are stored in the job.
_ENQUEUE_BODY = """
  %blocks.at = getelementptr %Job, ptr %data1, i32 0, i32 1
  %blocks = load i64, ptr %blocks.at
  store i64 %blocks, ptr %data1
  %code.at = getelementptr %Job, ptr %data1, i32 0, i32 4
  store ptr @run, ptr %code.at
  %first.at = getelementptr %Queue, ptr %data0, i32 0, i32 1
  %last.at = getelementptr %Queue, ptr %data0, i32 0, i32 2
  call void @lock(ptr %data0)
  %first = load ptr, ptr %first.at
  %last = load ptr, ptr %last.at
  %is_empty = icmp eq ptr %first, null
  %next.at = getelementptr %Job, ptr %last, i32 0, i32 3
  %link = select i1 %is_empty, ptr %first.at, ptr %next.at
  store atomic ptr %data1, ptr %link monotonic, align 8
  store ptr %data1, ptr %last.at
  store atomic i64 0, ptr %data0 release, align 8
"""

# The body of `run_blocks(queue, job, max_idle_polls)`: runs blocks of any job until `job` is done.
_WORKER_BODY = """
  %max_idle_polls = load i64, ptr %data2
  %first.at = getelementptr %Queue, ptr %data0, i32 0, i32 1
  br label %poll
poll:
  %idle = phi i64 [0, %entry], [0, %run], [%next_idle, %wait]
  %unfinished = load atomic i64, ptr %data1 acquire, align 8
  %is_finished = icmp eq i64 %unfinished, 0
  %is_idle_limit = icmp eq i64 %idle, %max_idle_polls
  %should_exit = or i1 %is_finished, %is_idle_limit
  br i1 %should_exit, label %end, label %peek
peek:
  %head = load atomic ptr, ptr %first.at monotonic, align 8
  %is_head_null = icmp eq ptr %head, null
  br i1 %is_head_null, label %wait, label %acquire
acquire:
  call void @lock(ptr %data0)
  %job = load ptr, ptr %first.at
  %is_empty = icmp eq ptr %job, null
  br i1 %is_empty, label %release, label %run
run:
  %blocks.at = getelementptr %Job, ptr %job, i32 0, i32 1
  %claimed.at = getelementptr %Job, ptr %job, i32 0, i32 2
  %next.at = getelementptr %Job, ptr %job, i32 0, i32 3
  %code.at = getelementptr %Job, ptr %job, i32 0, i32 4
  %blocks = load i64, ptr %blocks.at
  %block = load i64, ptr %claimed.at
  %next = load ptr, ptr %next.at
  %code = load ptr, ptr %code.at
  %claimed = add i64 %block, 1
  store i64 %claimed, ptr %claimed.at
  %is_last = icmp eq i64 %claimed, %blocks
  %first = select i1 %is_last, ptr %next, ptr %job
  store atomic ptr %first, ptr %first.at monotonic, align 8
  store atomic i64 0, ptr %data0 release, align 8
  call void %code(ptr %job, i64 %block)
  atomicrmw sub ptr %job, i64 1 release  ; The job may be freed after this.
  br label %poll
release:
  store atomic i64 0, ptr %data0 release, align 8
  br label %wait
wait:
  call void $yield_thread()
  %next_idle = add i64 %idle, 1
  br label %poll
end:
"""


def compile_kernel(function: Callable[..., Any], dtypes: Sequence[str], lane_count: int) -> Kernel:
    """Compile `function(block_index, *buffers)` into an `enqueue` function for `submit_job`."""
    indices = range(len(dtypes))
    locate_array = "%at{0} = getelementptr %Job, ptr {1}, i32 0, i32 5, i32 {0}".format
    run_block = [
        "define internal void @run(ptr %job, i64 %block) {",
        *(f"{locate_array(n, '%job')}\n%a{n} = load ptr, ptr %at{n}" for n in indices),
        f"call void @kernel(i64 %block, {', '.join(f'ptr %a{n}' for n in indices)})\nret void\n}}",
    ]
    ir = trace_block_kernel(function, dtypes, lane_count)
    definitions = [_link(_DEFINITIONS), generate_llvm_ir(ir, dtypes, lane_count), *run_block]
    stores = [f"{locate_array(n, '%data1')}\nstore ptr %data{n + 2}, ptr %at{n}" for n in indices]
    body = "\n".join([*stores, _ENQUEUE_BODY])
    return build_python_callable(2 + len(dtypes), body, "\n".join(definitions))


def _link(text: str) -> str:
    """Resolve `$yield_thread`. Waiting threads yield, because they may outnumber the cores."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return Template(text).substitute(yield_thread=format_function_pointer(function))


class KernelThreadPool:
    """A job queue, served by the calling thread and up to `thread_count - 1` workers."""

    _ENDLESS_JOB, _IDLE_LIMIT, _NO_IDLE_LIMIT = np.array([[1], [_MAX_IDLE_POLLS], [-1]], np.int64)

    def __init__(self, thread_count: int, process_id: int) -> None:
        self.queue, self.process_id = allocate_aligned(8), process_id
        self._max_worker_count = thread_count - 1
        self._run_blocks = build_python_callable(
            3, _link(_WORKER_BODY), _link(_DEFINITIONS), release_gil=True
        )
        self._executor = ThreadPoolExecutor(max(1, thread_count - 1), thread_name_prefix="rollout")
        self._worker_tasks: set[Future[object]] = set()

    def wake_workers(self, worker_count: int) -> None:
        """Ensure that up to `worker_count` workers poll the queue."""
        for _ in range(min(worker_count, self._max_worker_count) - len(self._worker_tasks)):
            task = self._executor.submit(
                self._run_blocks, self.queue, self._ENDLESS_JOB, self._IDLE_LIMIT
            )
            self._worker_tasks.add(task)
            task.add_done_callback(self._worker_tasks.discard)

    def run_until_complete(self, job_record: NDArray[np.int64]) -> None:
        """Run queued blocks on the calling thread until the job has finished."""
        self._run_blocks(self.queue, job_record, self._NO_IDLE_LIMIT)


_get_thread_pool = functools.lru_cache(maxsize=8)(KernelThreadPool)


class KernelJob:
    """Queued blocks of one kernel. Jobs must be short, because Ctrl-C waits for a whole job."""

    def __init__(
        self, pool: KernelThreadPool, kernel: Kernel, block_count: int, *arrays: np.ndarray
    ) -> None:
        assert block_count > 0
        self._pool, self._references = pool, (kernel, arrays)
        self._record = np.zeros(_FIRST_ARRAY + len(arrays), np.int64)
        self._record[_BLOCK_COUNT] = block_count
        kernel(pool.queue, self._record, *arrays)

    def wait(self) -> None:
        self._pool.run_until_complete(self._record)

    def __del__(self, getpid: Callable[[], int] = os.getpid) -> None:
        """Wait for an abandoned job, which is still queued and uses this object's arrays."""
        is_queued = hasattr(self, "_record") and self._record[_UNFINISHED_COUNT]
        if is_queued and self._pool.process_id == getpid():
            self.wait()


def submit_job(
    thread_count: int, worker_count: int, kernel: Kernel, block_count: int, *arrays: np.ndarray
) -> Callable[[], None]:
    """Start `kernel` on a pool of `thread_count`, and return the function that waits for it."""
    # A forked child inherits the pool but not its threads, so each process has its own.
    pool = _get_thread_pool(thread_count, os.getpid())
    pool.wake_workers(worker_count)
    return KernelJob(pool, kernel, block_count, *arrays).wait
