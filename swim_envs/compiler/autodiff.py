"""Forward-mode automatic differentiation of the IR."""

from collections.abc import Callable, Sequence

from swim_envs.compiler.ir import Op, Operand
from swim_envs.compiler.tracer import FloatTracer, Real, active_trace, emit_select


def _scale_tangent(tangent: Real, derivative: Real) -> Real:
    """Keep a zero tangent zero where the derivative is infinite, as for a square root at 0."""
    if not isinstance(tangent, FloatTracer):
        return 0.0
    return emit_select(abs(tangent) <= 0, 0.0, derivative * tangent)


# Each rule maps the result y, the operands and their tangents to the tangent of y.
JVP_RULES: dict[Op, Callable[..., Real]] = {
    Op.ADD: lambda y, a, b, da, db: da + db,
    Op.MUL: lambda y, a, b, da, db: da * b + a * db,
    Op.FMA: lambda y, a, b, c, da, db, dc: da * b + (a * db + dc),
    Op.DIV: lambda y, a, b, da, db: (da - y * db) * (1 / b),
    Op.NEG: lambda y, a, da: -da,
    Op.ABS: lambda y, a, da: emit_select(a < 0, -da, da),
    Op.SQRT: lambda y, a, da: _scale_tangent(da, 0.5 / y),
    Op.SELECT: lambda y, condition, a, b, _, da, db: emit_select(condition, da, db),
    Op.CUSTOM_JVP: lambda y, value, source, factor, _, dsource, __: _scale_tangent(dsource, factor),
}
NONDIFFERENTIABLE_OPS = {
    *(Op.RINT, Op.INDEX_TO_FLOAT),
    *(Op.FPTRUNC, Op.FPEXT, Op.CMP_LT, Op.CMP_LE, Op.BOOL_AND, Op.BOOL_OR, Op.BOOL_NOT),
    *(Op.TO_BITS, Op.FROM_BITS, Op.SIGN_BIT, Op.BITS_AND, Op.BITS_OR, Op.BITS_XOR),
    *(Op.BITS_SHL, Op.BITS_SHR, Op.BITS_ADD, Op.BITS_MUL),
    *(Op.INDEX_ADD, Op.INDEX_MUL, Op.BLOCK_INDEX, Op.LOOP_INDEX, Op.LOAD, Op.STORE),
    *(Op.DECLARE, Op.READ, Op.WRITE, Op.LOOP, Op.IF, Op.IF_UNLIKELY),
}


def compute_jvp(
    input_tangents: Sequence[Real], inputs: Sequence[FloatTracer], outputs: Sequence[Real]
) -> tuple[Real, ...]:
    """Emit the Jacobian-vector product: the tangents of `outputs`, given those of `inputs`.

    No loop or branch may lie between `inputs` and `outputs`.
    """
    tangents = {x.name: tangent for x, tangent in zip(inputs, input_tangents, strict=True)}

    def get_tangent(operand: Operand) -> Real:
        return tangents.get(operand.name, 0.0) if isinstance(operand, FloatTracer) else 0.0

    blocks = active_trace.get().open_blocks
    for op, _, result, operands in [entry for block in blocks for entry in block.instructions]:
        operand_tangents = [get_tangent(operand) for operand in operands]
        is_constant = not any(isinstance(tangent, FloatTracer) for tangent in operand_tangents)
        if not (is_constant or op in NONDIFFERENTIABLE_OPS):
            tangents[result.name] = JVP_RULES[op](result, *operands, *operand_tangents)
    return tuple(map(get_tangent, outputs))
