"""Tracers: values whose Python operators emit IR instructions instead of computing.

Emission includes common subexpression elimination (CSE) and hoists loop invariants.
"""

import contextlib
import itertools
import math
import numbers
import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, ClassVar, NoReturn

import numpy as np

from swim_envs.arrays import map_tree
from swim_envs.compiler.ir import Block, DType, Instruction, Op, Operand, Value
from swim_envs.compiler.precision import FLOAT32, FLOAT64, Precision

# Equations are generic in their number type: a float, a NumPy or JAX array, or a `FloatTracer`.
Real = Any

# The scalar implementation of each NumPy ufunc that accepts tracers. `maths` adds its functions.
UFUNC_HANDLERS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": abs,
    "fabs": abs,
    "square": lambda x: x * x,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "invert": operator.invert,
}
FUNCTION_HANDLERS: dict[str, Callable[..., Any]] = {}  # The same for NumPy's other functions.
SUPPORTED_OPERATIONS_MESSAGE = (
    "Use arithmetic operators, `abs`, `<`, and the functions of swim_envs.maths, such as `sin`, "
    "`atan2`, `exp`, `log`, `sqrt`, `floor`, `sign`, `clip`, `where`, `interp`, and `solve` in "
    "place of np.linalg"
)
IMPURE_EQUATION_MESSAGE = (
    "{} gives different results for equal arguments. It is compiled from one call, so random "
    "numbers, clocks and Python side effects would become constants. For process noise in a task, "
    "use swim_envs.maths.normal()"
)
_MAX_INTEGER_POWER = 1024


class TraceError(TypeError):
    """An equation uses a construct that cannot be compiled."""


class Trace:
    """The IR of one kernel while it is being traced.

    Attributes:
        lane_count: The number of simulations that each value holds.
        precision: The format of all floating-point values.
        open_blocks: The kernel's block, then each enclosing loop or branch body.
        has_user_code: Whether any user-defined equation has been traced.
        repeats_user_loops: Whether to run each user-defined loop body an extra time, which changes
            the IR only if the body has Python side effects.
    """

    def __init__(
        self, lane_count: int, precision: Precision, repeats_user_loops: bool = False
    ) -> None:
        self.lane_count, self.precision = lane_count, precision
        self.repeats_user_loops = repeats_user_loops
        self.open_blocks = [Block()]
        self.value_ids = itertools.count()
        self.has_user_code = False

    def check_scope(self, value: Value) -> None:
        """Reject a value whose block has ended, or belongs to another trace."""
        if value.block not in self.open_blocks:
            raise TraceError(
                "a traced value is used outside the `maths.loop` body or the call that computed "
                "it. Pass values between iterations in the carry, and between steps in `memory`, "
                "not through Python variables or lists"
            )


class _DiscardedTrace(Trace):
    """Absorbs the instructions of a loop body that is run only for its Python side effects."""

    def check_scope(self, value: Value) -> None:
        pass


active_trace: ContextVar[Trace] = ContextVar("active_trace")
# In user code, each operation rounds as Python's does: nothing is fused, and no zero is folded.
is_user_code: ContextVar[bool] = ContextVar("is_user_code", default=False)


def is_tracing() -> bool:
    return active_trace.get(None) is not None


def get_precision() -> Precision:
    """Return the precision of the kernel that is being traced, or else float64."""
    return trace.precision if (trace := active_trace.get(None)) else FLOAT64


@contextlib.contextmanager
def set_context[T](variable: ContextVar[T], value: T) -> Iterator[None]:
    """Set a context variable for the duration of a `with` block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def map_elements(function: Callable[..., Any], *arguments: Any, output_count: int = 1) -> Any:
    """Apply a function of scalars or tracers to NumPy arrays of them, with broadcasting."""
    arrays = []
    for argument in arguments:
        arrays.append(np.empty((), object) if isinstance(argument, Tracer) else argument)
        if isinstance(argument, Tracer):
            arrays[-1][()] = argument  # Wrapped, so that NumPy does not dispatch to it again.
    return np.frompyfunc(function, len(arguments), output_count)(*arrays)


def _reject_operation(name: str) -> Callable[..., NoReturn]:
    def reject(*args: object, **kwargs: object) -> NoReturn:
        raise TraceError(
            f"{name} cannot be applied to a traced value. {SUPPORTED_OPERATIONS_MESSAGE}"
        )

    return reject


def _float_operator(method: Callable[[Any, Real], Real]) -> Callable[[Any, Any], Any]:
    """Convert the operands of a binary operator to floats. An array operand goes to NumPy."""

    def apply(self: Any, other: Any) -> Any:
        if not isinstance(other, Tracer | numbers.Real | np.bool_):
            return NotImplemented
        return method(to_float(self), to_float(other))

    return apply


def _emit_product(left: "FloatTracer", right: Real) -> Real:
    if isinstance(right, float) and (right in (1, -1) or (right == 0 and not is_user_code.get())):
        return left if right == 1 else -left if right else 0.0
    product = emit_pure(FloatTracer, Op.MUL, left, right)
    return product if is_user_code.get() else product.with_factors((left, right))


def _emit_sum(left: "FloatTracer", right: Real) -> Real:
    if not is_user_code.get():
        if isinstance(right, float) and right == 0:
            return left
        for product, addend in ((left, right), (right, left)):
            if isinstance(product, FloatTracer) and product.factors:
                return emit_pure(FloatTracer, Op.FMA, *product.factors, addend)
    return emit_pure(FloatTracer, Op.ADD, left, right)


def _emit_quotient(dividend: Real, divisor: Real) -> Real:
    if isinstance(dividend, float) and dividend == 0 and not is_user_code.get():
        return dividend
    return emit_pure(FloatTracer, Op.DIV, dividend, divisor)


class Tracer(Value):
    """An IR value as equations see it. It rejects operations that need a concrete number."""

    dtype: ClassVar[DType] = DType.VOID

    __mul__ = __rmul__ = _float_operator(_emit_product)
    __add__ = __radd__ = _float_operator(_emit_sum)
    __sub__ = _float_operator(lambda self, other: self + -other)
    __rsub__ = _float_operator(lambda self, other: -self + other)
    __truediv__ = _float_operator(_emit_quotient)
    __rtruediv__ = _float_operator(lambda self, other: _emit_quotient(other, self))
    __lt__ = _float_operator(lambda self, other: emit_pure(BoolTracer, Op.CMP_LT, self, other))
    __gt__ = _float_operator(lambda self, other: emit_pure(BoolTracer, Op.CMP_LT, other, self))
    __le__ = _float_operator(lambda self, other: emit_pure(BoolTracer, Op.CMP_LE, self, other))
    __ge__ = _float_operator(lambda self, other: emit_pure(BoolTracer, Op.CMP_LE, other, self))
    __mod__ = _float_operator(lambda self, other: UFUNC_HANDLERS["remainder"](self, other))
    __rmod__ = _float_operator(lambda self, other: UFUNC_HANDLERS["remainder"](other, self))
    __floordiv__ = _float_operator(lambda self, other: UFUNC_HANDLERS["floor_divide"](self, other))
    __rfloordiv__ = _float_operator(lambda self, other: UFUNC_HANDLERS["floor_divide"](other, self))
    __rpow__ = _float_operator(lambda self, other: UFUNC_HANDLERS["float_power"](other, self))
    __divmod__ = lambda self, other: (self // other, self % other)
    __pos__ = lambda self: self
    __abs__ = lambda self: emit_pure(FloatTracer, Op.ABS, to_float(self))

    def __neg__(self) -> Real:
        value = to_float(self)
        negation = emit_pure(FloatTracer, Op.NEG, value)
        factors = value.factors and (-prevent_fma(value.factors[0]), value.factors[1])
        return negation.with_factors(factors)

    def __pow__(self, exponent: Any) -> Real:
        if isinstance(exponent, np.ndarray):
            return NotImplemented
        if isinstance(exponent, Tracer) or not (
            abs(exponent) <= _MAX_INTEGER_POWER and exponent == int(exponent)
        ):
            return UFUNC_HANDLERS["float_power"](self, exponent)
        power = math.prod([to_float(self)] * abs(int(exponent)), start=1.0)
        return 1 / power if exponent < 0 else power

    def __bool__(self) -> NoReturn:
        raise TraceError(
            "`if`, `and`, `or`, `not`, `min` and `max` cannot branch on a traced value, which "
            "represents many simulations. Use `(x > 0) & (y > 0)`, `|`, `~`, or "
            "`where(x > 0, a, b)`, `minimum`, `maximum`, `sign` and `clip` from swim_envs.maths"
        )

    __float__ = __int__ = __round__ = _reject_operation("`math`, `float`, `int` or `round`")
    __index__ = _reject_operation("Conversion to a Python index")
    __eq__ = __ne__ = _reject_operation("`==` or `!=`")

    def __array_function__(
        self, function: Callable[..., Any], _: object, args: Any, kwargs: Any
    ) -> Any:
        if function.__name__ not in FUNCTION_HANDLERS or kwargs or any(x is None for x in args):
            _reject_operation(f"np.{function.__name__} with these arguments")()
        return FUNCTION_HANDLERS[function.__name__](*args)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if ufunc.__name__ not in UFUNC_HANDLERS or method != "__call__":
            _reject_operation(f"np.{ufunc.__name__}")()
        result = map_elements(UFUNC_HANDLERS[ufunc.__name__], *inputs)
        for destination in kwargs.get("out", ()):  # In-place operators, as in `array += x`.
            destination[...] = result
            result = destination
        return result

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """Serve ufuncs on object arrays, which call the method of that name on each element."""
        if name not in UFUNC_HANDLERS:
            raise AttributeError(f"a traced value has no attribute {name!r}")
        return lambda *others: UFUNC_HANDLERS[name](self, *others)


class FloatTracer(Tracer):
    """A floating-point number.

    Outside user code, a product keeps its `factors`, so that adding to it emits a fused
    multiply-add (FMA). No backend fuses anything else, so all processors round identically.
    """

    dtype = DType.FLOAT
    factors: tuple[Real, Real] | None = None

    def with_factors(self, factors: tuple[Real, Real] | None) -> "FloatTracer":
        copy = FloatTracer(self.name, self.block)
        copy.factors = factors
        return copy


def _boolean_operator(op: Op) -> Callable[[Any, Any], Any]:
    def apply(self: Any, other: Any) -> Any:
        if not isinstance(other, _BOOLEAN_TYPES):
            return NotImplemented
        return emit_pure(BoolTracer, op, self, other)

    return apply


class BoolTracer(Tracer):
    """The result of a comparison. In arithmetic with a number it counts as 1 or 0."""

    dtype = DType.BOOL

    __and__ = __rand__ = _boolean_operator(Op.BOOL_AND)
    __or__ = __ror__ = _boolean_operator(Op.BOOL_OR)
    __invert__ = lambda self: emit_pure(BoolTracer, Op.BOOL_NOT, self)

    def _add_number(self, other: Any) -> Any:
        if isinstance(other, BoolTracer | np.bool_):  # Python gives a sum, and NumPy and JAX `|`.
            raise TraceError("comparisons cannot be added: use `|`, or multiply one by 1.0 first")
        return to_float(self) + other

    __add__ = __radd__ = _add_number


def _index_operator(op: Op, float_method: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(self: Any, other: Any) -> Any:
        if not isinstance(other, IndexTracer | numbers.Integral):
            return float_method(self, other)
        other = other if isinstance(other, IndexTracer) else int(other)  # type: ignore[arg-type]
        result = emit_pure(IndexTracer, op, self, other)
        result.definition = op, self, other
        return result

    return apply


class IndexTracer(Tracer):
    """An integer that all lanes share: a count, a loop index or a buffer offset.

    Attributes:
        definition: The opcode and operands, for bounds checking. None for an unknown value.
    """

    dtype = DType.INDEX
    definition: tuple[Any, ...] | None = None

    __add__ = __radd__ = _index_operator(Op.INDEX_ADD, Tracer.__add__)
    __mul__ = __rmul__ = _index_operator(Op.INDEX_MUL, Tracer.__mul__)
    __neg__ = lambda self: self * -1
    __sub__ = lambda self, other: self + other * -1
    __rsub__ = lambda self, other: self * -1 + other


class BitsTracer(Tracer):
    """The bit pattern of a float."""

    dtype = DType.BITS


class _Float32Tracer(Tracer):
    dtype = DType.FLOAT32


_BOOLEAN_TYPES = BoolTracer, bool, np.bool_

type Index = int | IndexTracer
type Condition = Any  # A `BoolTracer`, which type checkers cannot infer from comparing `Real`s.


def to_float(value: Any) -> Real:
    """Convert a number, an index or a comparison to a `FloatTracer` or a Python float."""
    if isinstance(value, FloatTracer):
        return value
    if isinstance(value, BoolTracer):
        return emit_select(value, 1.0, 0.0)
    if isinstance(value, IndexTracer):
        return emit_pure(FloatTracer, Op.INDEX_TO_FLOAT, value)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return to_float(value.item())
    return float(value)


def to_tracer(value: Any) -> FloatTracer:
    """Convert as `to_float` does, and trace a constant too."""
    value = to_float(value)
    return value if isinstance(value, FloatTracer) else emit_pure(FloatTracer, Op.ADD, value, -0.0)


def prevent_fma(value: Real) -> Real:
    """Return `value` rounded, as if stored to memory, so that no later sum fuses with it."""
    return value.with_factors(None) if isinstance(value, FloatTracer) else value


def emit_select(condition: Condition, if_true: Real, if_false: Real) -> Real:
    return emit_pure(FloatTracer, Op.SELECT, condition, to_float(if_true), to_float(if_false))


def emit_float32_rounding(value: FloatTracer) -> FloatTracer:
    if get_precision() is FLOAT32:
        return value.with_factors(None)
    return emit_pure(FloatTracer, Op.FPEXT, emit_pure(_Float32Tracer, Op.FPTRUNC, value))


def emit_pure[Result: Tracer](result_type: type[Result], op: Op, *operands: Operand) -> Result:
    """Emit an instruction without side effects: at most once, and in the outermost valid block."""
    trace = active_trace.get()
    blocks, values = trace.open_blocks, [x for x in operands if isinstance(x, Value)]
    for value in values:
        trace.check_scope(value)
    key = op, *[x.name if isinstance(x, Value) else repr(x) for x in operands]
    if (result := blocks[-1].cse_table.get(key)) is None:
        depth = max([blocks[-1].min_hoist_depth, *[value.block.depth for value in values]])
        depth = min(depth, len(blocks) - 1)  # Only a discarded trace has deeper operands.
        result = _append_instruction(result_type, op, operands, blocks[depth])
        for block in blocks[depth:]:
            block.cse_table[key] = result
    return result


def emit_ordered[Result: Tracer](
    result_type: type[Result], op: Op, *operands: Operand, depth: int = -1
) -> Result:
    """Append an instruction to the open block at `depth`, which by default is the innermost."""
    trace = active_trace.get()
    for operand in operands:
        if isinstance(operand, Value):
            trace.check_scope(operand)
    return _append_instruction(result_type, op, operands, trace.open_blocks[depth])


def _append_instruction[Result: Tracer](
    result_type: type[Result], op: Op, operands: tuple[Operand, ...], block: Block
) -> Result:
    result = result_type(f"v{next(active_trace.get().value_ids)}", block)
    block.instructions.append(Instruction(op, result_type.dtype, result, operands))
    return result


def loop[Carry](times: Index, body: Callable[[Any, Carry], Carry], carry: Carry) -> Carry:
    """Emit `for index in range(times): carry = body(index, carry)`, tracing `body` once."""
    if isinstance(times, int) and times <= 1:
        return map_tree(prevent_fma, body(0, map_tree(prevent_fma, carry))) if times > 0 else carry

    def trace_body(carry: Carry) -> Carry:
        index, trace = emit_ordered(IndexTracer, Op.LOOP_INDEX), active_trace.get()
        index.definition = Op.LOOP_INDEX, times
        if trace.repeats_user_loops and is_user_code.get():
            with set_context(active_trace, _DiscardedTrace(trace.lane_count, trace.precision)):
                body(index, carry)
        return body(index, carry)

    return _emit_control_flow(Op.LOOP, times, trace_body, carry)


def run_if_any_lane[Carry](
    condition: Condition, body: Callable[[Carry], Carry], carry: Carry, is_unlikely: bool = True
) -> Carry:
    """Return `body(carry)` if `condition` holds in any lane, and otherwise `carry`.

    `body` runs in all lanes, so it must leave the carry unchanged where `condition` is false.
    """
    return _emit_control_flow(Op.IF_UNLIKELY if is_unlikely else Op.IF, condition, body, carry)


def _emit_control_flow[Carry](
    op: Op, operand: Operand, body: Callable[[Carry], Carry], carry: Carry
) -> Carry:
    """Emit a loop or a branch, with one mutable variable for each leaf of `carry`."""

    def declare_variable(value: Any) -> Tracer:
        result_type = BoolTracer if isinstance(value, _BOOLEAN_TYPES) else FloatTracer
        return emit_ordered(result_type, Op.DECLARE, depth=0)

    def write_variable(variable: Tracer, value: Any) -> None:
        is_boolean = isinstance(variable, BoolTracer)
        if is_boolean and not isinstance(value, _BOOLEAN_TYPES):
            raise TraceError("a boolean in the carry of `maths.loop` cannot become a number")
        emit_ordered(Tracer, Op.WRITE, variable, value if is_boolean else to_float(value))

    def read_variable(variable: Tracer) -> Tracer:
        return emit_ordered(type(variable), Op.READ, variable)

    blocks = active_trace.get().open_blocks
    variables = map_tree(declare_variable, carry)
    map_tree(write_variable, variables, carry)
    blocks.append(Block(blocks[-1], is_hoist_barrier=op is Op.IF_UNLIKELY))
    next_carry = body(map_tree(read_variable, variables))
    map_tree(write_variable, variables, () if next_carry is None else next_carry)
    emit_ordered(Tracer, op, operand, blocks.pop())
    return map_tree(read_variable, variables)
