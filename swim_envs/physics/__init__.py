"""Equations of motion, which docs/physics.md derives.

They run on floats, arrays and tracers. The order of the operands determines which products the
compiler fuses, so an algebraically equal rewrite can change trajectories in the last bits.
"""

from collections.abc import Sequence

from swim_envs.maths import Real

type Vector = Sequence[Real]
