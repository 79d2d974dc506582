"""The intermediate representation (IR): typed instructions in static single assignment form.

A FLOAT, BOOL or BITS value has one element per SIMD lane, and each lane is one simulation.
"""

from enum import StrEnum, auto
from typing import Any, NamedTuple

import numpy as np


class DType(StrEnum):
    """The type of an instruction's result."""

    FLOAT = auto()
    FLOAT32 = auto()  # Only between FPTRUNC and FPEXT.
    BOOL = auto()
    BITS = auto()  # An unsigned integer with the width of FLOAT.
    INDEX = auto()  # A signed 64-bit integer that all lanes share.
    VOID = auto()


class Op(StrEnum):
    """An opcode. Comments give the operands where the name does not imply them."""

    # Floating-point arithmetic.
    ADD = auto()
    MUL = auto()
    DIV = auto()
    NEG = auto()
    FMA = auto()  # a * b + c, rounded once
    ABS = auto()
    SQRT = auto()
    RINT = auto()  # Rounds to the nearest integer, with ties to even.
    FPTRUNC = auto()
    FPEXT = auto()
    SELECT = auto()  # condition, value if true, value if false
    CUSTOM_JVP = auto()  # value, source, factor: `value`, with the tangent factor * d(source)

    # Comparisons, which are false for NaN, and logic.
    CMP_LT = auto()
    CMP_LE = auto()
    BOOL_AND = auto()
    BOOL_OR = auto()
    BOOL_NOT = auto()

    # Bit patterns. Addition and multiplication wrap around.
    TO_BITS = auto()
    FROM_BITS = auto()
    SIGN_BIT = auto()
    BITS_AND = auto()
    BITS_OR = auto()
    BITS_XOR = auto()
    BITS_SHL = auto()
    BITS_SHR = auto()
    BITS_ADD = auto()
    BITS_MUL = auto()

    # Indices.
    INDEX_ADD = auto()
    INDEX_MUL = auto()
    INDEX_TO_FLOAT = auto()
    BLOCK_INDEX = auto()  # The index of the block of lanes that this kernel call computes.
    LOOP_INDEX = auto()  # The iteration of the innermost LOOP.

    # Kernel arguments.
    LOAD = auto()  # array name, NumPy dtype name, offset, lane stride
    STORE = auto()  # the same, and the value

    # Mutable variables, which carry values across control flow.
    DECLARE = auto()
    READ = auto()  # variable
    WRITE = auto()  # variable, value

    # Control flow.
    LOOP = auto()  # iteration count, body
    IF = auto()  # condition, body: runs in all lanes if the condition holds in any
    IF_UNLIKELY = auto()  # the same, with a branch prediction hint


class Value:
    """The result of an instruction.

    Attributes:
        name: Unique within one trace.
        block: The block that defines the value, and outside which it is not available.
    """

    def __init__(self, name: str, block: "Block") -> None:
        self.name, self.block = name, block


type Operand = Value | Block | float | int | str | np.uint64 | np.bool_


class Instruction(NamedTuple):
    """`result = op(*operands)`. The types of the `Operand`s depend on `op`."""

    op: Op
    dtype: DType
    result: Value
    operands: tuple[Any, ...]


class Block:
    """A sequence of instructions: a kernel, a loop body or a branch body.

    Attributes:
        cse_table: The pure results that are available here, for common subexpression elimination.
        depth: The number of enclosing blocks.
        min_hoist_depth: The outermost depth to which a pure instruction may move. Instructions
            move out of loops, but not out of an unlikely branch, whose purpose is to skip them.
    """

    def __init__(self, parent: "Block | None" = None, is_hoist_barrier: bool = False) -> None:
        self.instructions: list[Instruction] = []
        self.cse_table: dict[tuple[str, ...], Any] = dict(parent.cse_table) if parent else {}
        self.depth: int = parent.depth + 1 if parent else 0
        self.min_hoist_depth: int = (
            parent.min_hoist_depth if parent and not is_hoist_barrier else self.depth
        )

    def list_structure(self) -> list[object]:
        """Return a description that is equal for blocks with equal instructions."""
        return [(op, *map(_describe_operand, operands)) for op, _, _, operands in self.instructions]


def _describe_operand(operand: Operand) -> object:
    if isinstance(operand, Block):
        return operand.list_structure()
    return operand.name if isinstance(operand, Value) else repr(operand)
