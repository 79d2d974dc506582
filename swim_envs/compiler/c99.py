"""Translates the IR of one lane to C99 statements, in double precision."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from swim_envs.compiler.ir import Block, DType, Instruction, Op, Operand, Value

# The declarations that the statements require.
PREAMBLE = """\
#include <math.h>

typedef union { double value; unsigned long long bits; } double_bits;
typedef char requires_64_bit_double[sizeof(double) == 8 ? 1 : -1];
"""

_TYPES = {
    DType.FLOAT: "double",
    DType.FLOAT32: "float",
    DType.BOOL: "int",
    DType.BITS: "unsigned long long",
    DType.INDEX: "long",
}
_EXPRESSIONS = {
    Op.ADD: "{0} + {1}",
    Op.MUL: "{0} * {1}",
    Op.DIV: "{0} / {1}",
    Op.NEG: "-{0}",
    Op.FMA: "{0} * {1} + {2}",  # Without hardware support, `fma` is very slow.
    Op.ABS: "fabs({0})",
    Op.SQRT: "sqrt({0})",
    Op.RINT: "rint({0})",
    Op.INDEX_TO_FLOAT: "(double){0}",
    Op.FPTRUNC: "(float){0}",
    Op.FPEXT: "(double){0}",
    Op.SELECT: "{0} ? {1} : {2}",
    Op.CUSTOM_JVP: "{0}",
    Op.CMP_LT: "{0} < {1}",
    Op.CMP_LE: "{0} <= {1}",
    Op.BOOL_AND: "{0} && {1}",
    Op.BOOL_OR: "{0} || {1}",
    Op.BOOL_NOT: "!{0}",
    Op.TO_BITS: "((double_bits){{.value = {0}}}).bits",
    Op.FROM_BITS: "((double_bits){{.bits = {0}}}).value",
    Op.SIGN_BIT: "(int)({0} >> 63)",
    Op.BITS_AND: "{0} & {1}",
    Op.BITS_OR: "{0} | {1}",
    Op.BITS_XOR: "{0} ^ {1}",
    Op.BITS_SHL: "{0} << {1}",
    Op.BITS_SHR: "{0} >> {1}",
    Op.BITS_ADD: "{0} + {1}",
    Op.BITS_MUL: "{0} * {1}",
    Op.INDEX_ADD: "{0} + {1}",
    Op.INDEX_MUL: "{0} * {1}",
    Op.LOAD: "{0}[{2}]",
    Op.READ: "{0}",
}
_CONTROL_FLOW_OPS = Op.LOOP, Op.IF, Op.IF_UNLIKELY


def generate_statements(kernel: Block, array_names: Mapping[str, str]) -> list[str]:
    """Return the lines of a function body. `array_names` gives each kernel argument's C name."""
    return list(_emit_block(kernel, array_names, _find_live_values(kernel), "    ", ""))


def format_number(value: float) -> str:
    if math.isfinite(value):
        return repr(value)
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"


def _is_live(instruction: Instruction, live_names: set[str]) -> bool:
    op, _, result, operands = instruction
    if op is Op.STORE or op in _CONTROL_FLOW_OPS:
        return True
    return (operands[0] if op is Op.WRITE else result).name in live_names


def _find_live_values(kernel: Block) -> set[str]:
    """Return the values that affect a store. Compilers warn about any other variable."""
    live_names: set[str] = set()

    def visit_block(block: Block) -> None:
        for instruction in reversed(block.instructions):
            if _is_live(instruction, live_names):
                is_annotation = instruction.op is Op.CUSTOM_JVP
                for operand in instruction.operands[: 1 if is_annotation else None]:
                    if isinstance(operand, Block):
                        visit_block(operand)
                    elif isinstance(operand, Value):
                        live_names.add(operand.name)

    previous_count = -1
    while len(live_names) > previous_count:  # A loop carries values backward.
        previous_count = len(live_names)
        visit_block(kernel)
    return live_names


def _format_operand(operand: Operand, array_names: Mapping[str, str]) -> str:
    match operand:
        case Value():
            return operand.name
        case np.unsignedinteger():
            return f"{operand}ULL"
        case float():
            return f"({format_number(float(operand))})"
        case bool() | np.bool_():
            return str(int(operand))
        case _:
            return array_names.get(str(operand), str(operand))


def _emit_block(
    block: Block, array_names: Mapping[str, str], live_names: set[str], indent: str, loop_index: str
) -> Iterator[str]:
    for instruction in block.instructions:
        if not _is_live(instruction, live_names):
            continue
        op, dtype, result, operands = instruction
        name, arguments = result.name, [_format_operand(x, array_names) for x in operands]
        match op:
            case _ if op in _EXPRESSIONS:
                expression = _EXPRESSIONS[op].format(*arguments)
                yield f"{indent}const {_TYPES[dtype]} {name} = {expression};"
            case Op.STORE:
                cast = "(float)" if operands[1] == "float32" else ""
                yield f"{indent}{arguments[0]}[{arguments[2]}] = {cast}{arguments[4]};"
            case Op.DECLARE:
                yield f"{indent}{_TYPES[dtype]} {name};"
            case Op.WRITE:
                yield f"{indent}{arguments[0]} = {arguments[1]};"
            case Op.LOOP_INDEX:
                yield f"{indent}const long {name} = {loop_index};"
            case _ if op in _CONTROL_FLOW_OPS:
                loop_header = f"for (long {name} = 0; {name} < {arguments[0]}; {name}++)"
                yield f"{indent}{loop_header if op is Op.LOOP else f'if ({arguments[0]})'} {{"
                inner_index = name if op is Op.LOOP else loop_index
                yield from _emit_block(
                    operands[1], array_names, live_names, indent + "    ", inner_index
                )
                yield f"{indent}}}"
            case _:
                raise NotImplementedError(f"{op!r} has no C translation")
