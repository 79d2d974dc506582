"""Strided views of a kernel's array arguments, and the functions that trace a kernel."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from swim_envs.compiler.bounds import get_index_range
from swim_envs.compiler.ir import Block, Op, Operand
from swim_envs.compiler.precision import infer_precision
from swim_envs.compiler.tracer import (
    IMPURE_EQUATION_MESSAGE,
    FloatTracer,
    Index,
    IndexTracer,
    Real,
    Trace,
    TraceError,
    Tracer,
    active_trace,
    emit_ordered,
    emit_pure,
    loop,
    set_context,
    to_float,
)


@dataclass(frozen=True, eq=False)
class BufferView:
    """A sequence of traced values in a kernel argument. Indexing emits loads and stores.

    Entry `i` of lane `n` is the array element `offset + i * stride + n * lane_stride`.

    Attributes:
        array_name: The kernel argument.
        dtype: "float64", "float32" (write-only in a float64 kernel), or "int64" for indices.
        size: The number of entries: an integer, an `IndexTracer`, or None if unknown.
        is_constant: Whether the view is read-only, so that loads are hoisted out of loops.
        is_checked: Whether traced indices must be provably in range, as they must in user code.
        value_range: The smallest and the largest entry of an "int64" array, if known.
    """

    array_name: str
    dtype: str
    size: Any = None
    offset: Index = 0
    stride: Index = 1
    lane_stride: Index = 0
    is_constant: bool = False
    is_checked: bool = False
    value_range: tuple[int, int] | None = None

    def as_constant(self, size: Index | None = None) -> "BufferView":
        return replace(self, size=size, is_constant=True)

    def view_block(self, block_index: Index, size: Index) -> "BufferView":
        """View one block of an array of shape (blocks, size, lanes)."""
        lane_count = active_trace.get().lane_count
        offset = block_index * size * lane_count
        return replace(self, size=size, offset=offset, stride=lane_count, lane_stride=1)

    def view_rows(self, block_index: Index, size: Index) -> "BufferView":
        """View one block's rows of an array of shape (simulations, size)."""
        offset = block_index * size * active_trace.get().lane_count
        return replace(self, size=size, offset=offset, lane_stride=size)

    def view_columns(self, block_index: Index, size: int, column_count: Index) -> "BufferView":
        """View one block's columns of an array of shape (size, column_count)."""
        offset = block_index * active_trace.get().lane_count
        return replace(self, size=size, offset=offset, stride=column_count, lane_stride=1)

    def assign(self, values: "BufferView | Sequence[Real]") -> None:
        """Store `values` in the leading entries."""
        if isinstance(values, BufferView):
            loop(values.size, lambda index, _: self.__setitem__(index, values[index]), None)
        else:
            for index, value in enumerate(values):
                self[index] = value

    def __len__(self) -> int:
        return operator.index(self.size)

    def __add__(self, other: Iterable[Real]) -> list[Real]:
        return [*self, *other] if isinstance(other, BufferView | list | tuple) else NotImplemented

    def __radd__(self, other: Iterable[Real]) -> list[Real]:
        return [*other, *self] if isinstance(other, list | tuple) else NotImplemented

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(self.size))

    def __getitem__(self, index: Index | slice) -> Any:
        if isinstance(index, slice):
            return self._view_slice(index)
        emit = emit_pure if self.is_constant else emit_ordered
        if self.dtype != "int64":
            return emit(FloatTracer, Op.LOAD, *self._get_address(index))
        entry = emit(IndexTracer, Op.LOAD, *self._get_address(index))
        entry.definition = self.value_range and (Op.LOAD, *self.value_range)
        return entry

    def __setitem__(self, index: Index, value: Any) -> None:
        if self.is_constant:
            raise TraceError("`parameters` is read-only: keep mutable policy state in `memory`")
        address = self._get_address(index)
        stored_value = value if self.dtype == "int64" else to_float(value)
        emit_ordered(Tracer, Op.STORE, *address, stored_value)

    def _view_slice(self, indices: slice) -> "BufferView":
        start = 0 if indices.start is None else indices.start
        stop = self.size if indices.stop is None else indices.stop
        size: Any
        if not any(x is None or isinstance(x, Tracer) for x in (self.size, start, stop)):
            selected = range(self.size)[indices]
            start, size = selected.start, len(selected)
        else:
            size = None if stop is None else stop - start
            if self.is_checked:
                if indices.step is not None:
                    raise TraceError("a slice with a traced index cannot have a step")
                self._check_nonnegative(start, size, self.size - stop)
                low, high = get_index_range(size)
                size = int(low) if low == high else size
        offset = self.offset + start * self.stride
        return replace(self, size=size, offset=offset, stride=(indices.step or 1) * self.stride)

    def _get_address(self, index: Index) -> tuple[Operand, ...]:
        """Return the operands of `Op.LOAD` for entry `index`."""
        if not isinstance(index, IndexTracer):
            index = operator.index(index)
            if isinstance(self.size, int) and not -self.size <= index < self.size:
                raise IndexError(
                    f"index {index} is out of range for {self.size} entries: check the `size` and "
                    "`memory_size` of the FittedPolicy"
                )
            index = self.size + index if index < 0 else index
        if self.is_checked:
            self._check_nonnegative(index, self.size - index - 1)
        return self.array_name, self.dtype, self.offset + index * self.stride, self.lane_stride

    def _check_nonnegative(self, index: Index, *margins: Index) -> None:
        """Raise `IndexError` unless `index` and all `margins` are nonnegative in each iteration."""
        if any(get_index_range(value)[0] < 0 for value in (index, *margins)):
            low, high = get_index_range(index)
            raise IndexError(
                f"an index or slice in `maths.loop` starts at {low} to {high}, and can leave the "
                f"range of {get_index_range(self.size)[0]} entries. Unlike Python's, a traced "
                "index must not be negative"
            )


def trace_kernel(function: Callable[..., Any], dtypes: Sequence[str], lane_count: int) -> Block:
    """Return the IR of `function(*buffers)`, with one `BufferView` for each of `dtypes`.

    Raises:
        TraceError: If user code traces differently the second time, and so is not a pure function.
    """

    def run_trace(trace: Trace) -> Block:
        with set_context(active_trace, trace):
            function(*(BufferView(f"a{index}", dtype) for index, dtype in enumerate(dtypes)))
        return trace.open_blocks[0]

    precision = infer_precision(dtypes)
    kernel = run_trace(trace := Trace(lane_count, precision))
    if trace.has_user_code:
        second_kernel = run_trace(Trace(lane_count, precision, repeats_user_loops=True))
        if second_kernel.list_structure() != kernel.list_structure():
            raise TraceError(IMPURE_EQUATION_MESSAGE.format("an equation or a policy"))
    return kernel


def trace_block_kernel(
    function: Callable[..., Any], dtypes: Sequence[str], lane_count: int
) -> Block:
    """Return the IR of `function(block_index, *buffers)`, whose blocks may run in parallel."""

    def call_with_block_index(*buffers: BufferView) -> None:
        function(emit_ordered(IndexTracer, Op.BLOCK_INDEX), *buffers)

    return trace_kernel(call_with_block_index, dtypes, lane_count)
