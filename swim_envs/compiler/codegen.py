"""Translates the IR to LLVM IR, with one vector element for each lane."""

import struct
from collections.abc import Iterator, Sequence

import numpy as np

from swim_envs.compiler.ir import Block, DType, Instruction, Op, Operand, Value
from swim_envs.compiler.precision import Precision, infer_precision

# $F, $B and $U stand for the vector types of FLOAT, BOOL and BITS, $E and $I for the element types
# of FLOAT and BITS, and $N for the lane count.
_TEMPLATES = {
    Op.ADD: "fadd $F {0}, {1}",
    Op.MUL: "fmul $F {0}, {1}",
    Op.DIV: "fdiv $F {0}, {1}",
    Op.NEG: "fneg $F {0}",
    Op.FMA: "call $F @llvm.fma$S($F {0}, $F {1}, $F {2})",
    Op.ABS: "call $F @llvm.fabs$S($F {0})",
    Op.SQRT: "call $F @llvm.sqrt$S($F {0})",
    Op.RINT: "call $F @llvm.rint$S($F {0})",
    Op.FPTRUNC: "fptrunc $F {0} to <$N x float>",
    Op.FPEXT: "fpext <$N x float> {0} to $F",
    Op.SELECT: "select $B {0}, $F {1}, $F {2}",
    Op.CUSTOM_JVP: "bitcast $F {0} to $F",
    Op.CMP_LT: "fcmp olt $F {0}, {1}",
    Op.CMP_LE: "fcmp ole $F {0}, {1}",
    Op.BOOL_AND: "and $B {0}, {1}",
    Op.BOOL_OR: "or $B {0}, {1}",
    Op.BOOL_NOT: "xor $B {0}, splat (i1 true)",
    Op.TO_BITS: "bitcast $F {0} to $U",
    Op.FROM_BITS: "bitcast $U {0} to $F",
    Op.SIGN_BIT: "icmp slt $U {0}, zeroinitializer",
    Op.BITS_AND: "and $U {0}, {1}",
    Op.BITS_OR: "or $U {0}, {1}",
    Op.BITS_XOR: "xor $U {0}, {1}",
    Op.BITS_SHL: "shl $U {0}, {1}",
    Op.BITS_SHR: "lshr $U {0}, {1}",
    Op.BITS_ADD: "add $U {0}, {1}",
    Op.BITS_MUL: "mul $U {0}, {1}",
    Op.INDEX_ADD: "add i64 {0}, {1}",
    Op.INDEX_MUL: "mul i64 {0}, {1}",
    Op.BLOCK_INDEX: "add i64 %block, 0",
}
_VARIABLE_TYPES = {DType.FLOAT: "$F", DType.BOOL: "$B"}
_ELEMENT_TYPES = {"float64": "double", "float32": "float", "int64": "i64"}
_KERNEL_TEMPLATE = """
declare $F @llvm.fma$S($F, $F, $F)
declare $F @llvm.fabs$S($F)
declare $F @llvm.sqrt$S($F)
declare $F @llvm.rint$S($F)
define internal void @kernel({parameters}) noinline alignstack(64) "min-legal-vector-width"="512" {{
{body}
ret void
}}
!0 = !{{!"branch_weights", i32 1, i32 2000}}
"""


def generate_llvm_ir(kernel: Block, dtypes: Sequence[str], lane_count: int) -> str:
    """Return the definition of `@kernel(i64 %block, ptr %a0, ptr %a1, ...)`."""
    arrays = [f"ptr noalias %a{index}" for index in range(len(dtypes))]
    precision = infer_precision(dtypes)
    # LLVM promotes a variable to registers only if its `alloca` precedes the first branch.
    lines = sorted(
        _emit_block(kernel, lane_count, precision, ""), key=lambda line: "= alloca" not in line
    )
    parameters = ", ".join(["i64 %block", *arrays])
    text = _KERNEL_TEMPLATE.format(parameters=parameters, body="\n".join(lines))
    substitutions = {"$F": "<$N x $E>", "$B": "<$N x i1>", "$U": "<$N x $I>"}
    substitutions |= {"$E": _ELEMENT_TYPES[precision.dtype], "$I": f"i{precision.bit_count}"}
    substitutions |= {"$S": f".v$Nf{precision.bit_count}", "$N": str(lane_count)}
    for placeholder, replacement in substitutions.items():
        text = text.replace(placeholder, replacement)
    return text


def _format_operand(operand: Operand, precision: Precision) -> str:
    if isinstance(operand, Value):
        return f"%{operand.name}"
    if isinstance(operand, bool | np.bool_):
        return f"splat (i1 {int(operand)})"
    if isinstance(operand, float):
        return f"splat ($E 0x{struct.pack('>d', precision.round_value(operand)).hex()})"
    return f"splat ($I {operand})" if isinstance(operand, np.uint64) else str(operand)


def _emit_block(
    block: Block, lane_count: int, precision: Precision, loop_index: str
) -> Iterator[str]:
    for instruction in block.instructions:
        op, dtype, value, operands = instruction
        result, arguments = f"%{value.name}", [_format_operand(x, precision) for x in operands]
        match op:
            case _ if op in _TEMPLATES:
                yield f"{result} = {_TEMPLATES[op].format(*arguments)}"
            case Op.LOAD | Op.STORE:
                yield from _emit_memory_access(instruction, lane_count, precision)
            case Op.INDEX_TO_FLOAT:
                yield f"{result}.0 = insertelement <$N x i64> poison, i64 {arguments[0]}, i32 0"
                yield (
                    f"{result}.all = shufflevector <$N x i64> {result}.0, <$N x i64> poison, "
                    "<$N x i32> zeroinitializer"
                )
                yield f"{result} = sitofp <$N x i64> {result}.all to $F"
            case Op.DECLARE:
                yield f"{result} = alloca {_VARIABLE_TYPES[dtype]}"
            case Op.READ:
                yield f"{result} = load {_VARIABLE_TYPES[dtype]}, ptr {arguments[0]}"
            case Op.WRITE:
                variable_type = _VARIABLE_TYPES[operands[0].dtype]
                yield f"store {variable_type} {arguments[1]}, ptr {arguments[0]}"
            case Op.LOOP_INDEX:
                yield f"{result} = add i64 {loop_index}, 0"
            case Op.LOOP:
                body = _emit_block(operands[1], lane_count, precision, f"{result}.i")
                yield from _emit_loop(value.name, arguments[0], body)
            case Op.IF | Op.IF_UNLIKELY:
                body = _emit_block(operands[1], lane_count, precision, loop_index)
                yield from _emit_branch(value.name, arguments[0], body, op is Op.IF_UNLIKELY)
            case _:
                raise NotImplementedError(f"{op!r} has no LLVM translation")


def _emit_loop(name: str, count: str, body: Iterator[str]) -> Iterator[str]:
    yield f"br label %{name}.head\n{name}.head:\n%{name}.go = icmp sgt i64 {count}, 0"
    yield f"br i1 %{name}.go, label %{name}.body, label %{name}.end\n{name}.body:"
    yield f"%{name}.i = phi i64 [0, %{name}.head], [%{name}.next, %{name}.tail]"
    yield from body
    yield f"br label %{name}.tail\n{name}.tail:\n%{name}.next = add i64 %{name}.i, 1"
    yield f"%{name}.more = icmp slt i64 %{name}.next, {count}"
    yield f"br i1 %{name}.more, label %{name}.body, label %{name}.end\n{name}.end:"


def _emit_branch(
    name: str, condition: str, body: Iterator[str], is_unlikely: bool
) -> Iterator[str]:
    yield f"%{name}.mask = bitcast $B {condition} to i$N\n%{name}.go = icmp ne i$N %{name}.mask, 0"
    weights = ", !prof !0" if is_unlikely else ""
    yield f"br i1 %{name}.go, label %{name}.body, label %{name}.end{weights}\n{name}.body:"
    yield from body
    yield f"br label %{name}.end\n{name}.end:"


def _emit_memory_access(
    instruction: Instruction, lane_count: int, precision: Precision
) -> Iterator[str]:
    """Emit a scalar, contiguous, broadcast or strided load or store."""
    array_name, array_dtype, offset, lane_stride = instruction.operands[:4]
    result, is_store = f"%{instruction.result.name}", instruction.op is Op.STORE
    value = _format_operand(instruction.operands[-1], precision)
    element = _ELEMENT_TYPES[array_dtype]
    vector = f"<$N x {element}>"
    offset = _format_operand(offset, precision)
    yield f"{result}.at0 = getelementptr {element}, ptr %{array_name}, i64 {offset}"
    if is_store and array_dtype not in ("int64", precision.dtype):
        yield f"{result} = fptrunc $F {value} to {vector}"
        value = result

    static_stride = lane_stride if isinstance(lane_stride, int) else None
    if array_dtype == "int64" or static_stride == 1:
        access_type = element if array_dtype == "int64" else vector
        access = f"store {access_type} {value}" if is_store else f"{result} = load {access_type}"
        yield f"{access}, ptr {result}.at0, align {np.dtype(array_dtype).itemsize}"
        return

    is_broadcast, loaded = static_stride == 0, "poison"
    for lane in range(1 if is_broadcast else lane_count):
        address, scalar = f"{result}.at{lane}", f"{result}.{lane}"
        if lane:
            stride = _format_operand(lane_stride, precision)
            yield f"{address} = getelementptr {element}, ptr {result}.at{lane - 1}, i64 {stride}"
        if is_store:
            yield f"{scalar} = extractelement {vector} {value}, i32 {lane}"
            yield f"store {element} {scalar}, ptr {address}"
        else:
            yield f"{scalar} = load {element}, ptr {address}"
            yield f"{result}.in{lane} = insertelement $F {loaded}, {element} {scalar}, i32 {lane}"
            loaded = f"{result}.in{lane}"
    if not is_store:
        order = ", ".join(f"i32 {0 if is_broadcast else lane}" for lane in range(lane_count))
        yield f"{result} = shufflevector $F {loaded}, $F poison, <$N x i32> <{order}>"
