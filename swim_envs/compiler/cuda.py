"""Translates the IR to a Numba CUDA kernel, with one thread per lane. Needs the `cuda` extra."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from operator import attrgetter
from typing import Any

import numba
import numpy as np
from numba import cuda

from swim_envs.compiler.buffers import trace_block_kernel
from swim_envs.compiler.cache import KERNEL_CACHE
from swim_envs.compiler.ir import Block, Op, Operand, Value
from swim_envs.compiler.precision import FLOAT64, Precision, infer_precision

THREADS_PER_BLOCK = 64

# `Float` and `Bits` are the scalar types of the kernel's precision. Numba widens the result of any
# integer operation to 64 bits, so each is converted back.
_EXPRESSIONS = {
    Op.ADD: "{0} + {1}",
    Op.MUL: "multiply({0}, {1})",
    Op.DIV: "divide({0}, {1})",
    Op.NEG: "-{0}",
    Op.FMA: "fma({0}, {1}, {2})",
    Op.ABS: "abs({0})",
    Op.SQRT: "sqrt({0})",
    Op.RINT: "rint({0})",
    Op.INDEX_TO_FLOAT: "Float({0})",
    Op.FPTRUNC: "np.float32({0})",
    Op.FPEXT: "np.float64({0})",
    Op.SELECT: "{1} if {0} else {2}",
    Op.CUSTOM_JVP: "{0}",
    Op.CMP_LT: "{0} < {1}",
    Op.CMP_LE: "{0} <= {1}",
    Op.BOOL_AND: "{0} and {1}",
    Op.BOOL_OR: "{0} or {1}",
    Op.BOOL_NOT: "not {0}",
    Op.TO_BITS: "Float({0}).view(Bits)",
    Op.FROM_BITS: "Bits({0}).view(Float)",
    Op.SIGN_BIT: "{0} >= SIGN_MASK",
    Op.BITS_AND: "Bits({0} & {1})",
    Op.BITS_OR: "Bits({0} | {1})",
    Op.BITS_XOR: "Bits({0} ^ {1})",
    Op.BITS_SHL: "Bits({0} << {1})",
    Op.BITS_SHR: "Bits({0} >> {1})",
    Op.BITS_ADD: "Bits({0} + {1})",
    Op.BITS_MUL: "Bits({0} * {1})",
    Op.INDEX_ADD: "{0} + {1}",
    Op.INDEX_MUL: "{0} * {1}",
    Op.BLOCK_INDEX: "cuda.blockIdx.x",
    Op.LOAD: "{0}[{2} + lane * {3}]",
    Op.READ: "{0}",
}


def compile_kernel(function: Callable[..., Any], dtypes: Sequence[str]) -> Any:
    """Compile `function(block_index, *buffers)` for launches with `THREADS_PER_BLOCK` threads."""
    kernel = trace_block_kernel(function, dtypes, THREADS_PER_BLOCK)
    header = f"def kernel({', '.join(f'a{index}' for index in range(len(dtypes)))}):"
    source = "\n".join([header, " lane = cuda.threadIdx.x", *_emit_block(kernel, " ", "")])
    precision = infer_precision(dtypes)
    return KERNEL_CACHE.get_kernel((source, precision), lambda: _compile_source(source, precision))


def _format_operand(operand: Operand) -> str:
    if isinstance(operand, Value):
        return operand.name
    if isinstance(operand, np.uint64):
        return f"Bits({operand})"
    if isinstance(operand, float):
        return f"Float({float(operand)})"
    return f"({operand})" if isinstance(operand, int) else str(operand)


def _emit_block(block: Block, indent: str, loop_index: str) -> Iterator[str]:
    for op, _, result, operands in block.instructions:
        arguments = [_format_operand(operand) for operand in operands]
        match op:
            case _ if op in _EXPRESSIONS:
                yield f"{indent}{result.name} = {_EXPRESSIONS[op].format(*arguments)}"
            case Op.STORE:
                yield f"{indent}{_EXPRESSIONS[Op.LOAD].format(*arguments)} = {arguments[4]}"
            case Op.DECLARE:
                pass
            case Op.WRITE:
                yield f"{indent}{arguments[0]} = {arguments[1]}"
            case Op.LOOP_INDEX:
                yield f"{indent}{result.name} = {loop_index}"
            case Op.LOOP:
                yield f"{indent}for {result.name} in range({arguments[0]}):"
                yield from _emit_block(operands[1], indent + " ", result.name)
            case Op.IF | Op.IF_UNLIKELY:
                yield f"{indent}if {arguments[0]}:"
                yield from _emit_block(operands[1], indent + " ", loop_index)
            case _:
                raise NotImplementedError(f"{op!r} has no CUDA translation")


def _emulate_fma(a: Any, b: Any, c: Any) -> Any:
    if not math.isfinite(a * b + c):
        return a * b + c
    return type(a)(float(Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))))


def _compile_source(source: str, precision: Precision) -> Any:
    bits_type = np.dtype(f"uint{precision.bit_count}").type
    namespace: dict[str, Any] = {"np": np, "cuda": cuda, "inf": math.inf, "nan": math.nan}
    namespace |= {"Float": np.dtype(precision.dtype).type, "Bits": bits_type}
    namespace["SIGN_MASK"] = bits_type(2 ** (precision.bit_count - 1))
    # NVVM would contract a plain product with the next sum, but not one with a rounding mode.
    names = ("multiply", "divide", "sqrt", "fma", "rint")
    functions: Iterable[Any]
    if numba.config.ENABLE_CUDASIM:  # The simulator runs the source as plain Python.
        functions = np.multiply, np.divide, np.sqrt, _emulate_fma, np.rint
    elif precision is FLOAT64:
        functions = attrgetter("dmul_rn", "ddiv_rn", "dsqrt_rn", "fma", "rint")(cuda.libdevice)
    else:
        functions = attrgetter("fmul_rn", "fdiv_rn", "fsqrt_rn", "fmaf", "rintf")(cuda.libdevice)
    namespace |= zip(names, functions, strict=True)
    exec(source, namespace)
    return cuda.jit(namespace["kernel"])
