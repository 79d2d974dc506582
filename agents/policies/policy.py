"""The policy interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from agents.policies.interface import EnvInterface
from agents.registry import NamedConfig
from swim_envs import Task, validation
from swim_envs.arrays import FloatArray
from swim_envs.compiler.buffers import BufferView
from swim_envs.compiler.cache import KERNEL_CACHE, is_builtin
from swim_envs.compiler.user_code import enter_user_code
from swim_envs.maths import Real

MAX_PARAMETERS = 250_000
MAX_MEMORY_SIZE = 1_000_000


class Policy(NamedConfig, ABC):
    """A policy architecture, without parameters. docs/extending.md shows how to write one."""

    @classmethod
    def create_for_task(cls, task: Task | None, **options: Any) -> Self:
        """Create the policy that the command line or a task's defaults name, with `options`."""
        names: list[str] = [field.name for field in fields(cls)] if is_dataclass(cls) else []
        validation.reject_unknown_names("policy option", options, names)
        return cls(**options)

    @abstractmethod
    def fit(self, interface: EnvInterface) -> "FittedPolicy":
        """Size the policy for an environment. No training takes place.

        Args:
            interface: The environment's spaces, with their flattened sizes `inputs` and `outputs`.

        Raises:
            ValueError: If the policy does not support the environment.
        """


@dataclass(eq=False)
class FittedPolicy:
    """A policy that is sized for one environment.

    Args:
        policy: The policy whose `fit` creates this object.
        interface: The argument of `fit`.
        act: `act(parameters, observation, memory, *constant_arrays)`, which is traced like a task's
            equations. It returns `interface.outputs` values: [-1, 1] spans a continuous action's
            bounds, and the largest value selects a discrete action.
        size: The number of parameters.
        memory_size: The size of the policy state `memory`, which is zero when an episode starts.
        initialize_memory: `initialize_memory(parameters, memory, *constant_arrays)`, which is
            traced and runs before the first step of each episode.
        bounds: The lower and the upper bounds of the parameters, each of shape (size,).
        constant_arrays: One-dimensional arrays that the kernel reads as data.
        kernel_key: Equal for built-in policies that differ only in `constant_arrays`, which then
            share their kernels.
        is_resizable: Whether built-in policies with equal `kernel_key` may differ in size.
        input_indices: For each parameter, the input that it multiplies, or -1. With
            `bias_indices`, it enables observation normalization.
        bias_indices: For each parameter, the parameter that is the bias of the same sum, or -1.
        parameter_scales: The typical magnitude of each parameter under normalized inputs.
        first_spread: The standard deviations of random initial parameters, for policies that
            learn poorly from zeros.

    Raises:
        ValueError: If `size` or `memory_size` is out of range.
    """

    policy: Policy
    interface: EnvInterface
    act: Callable[..., Any]
    size: int
    memory_size: int = 0
    initialize_memory: Callable[..., None] = lambda parameters, memory, *constant_arrays: None
    bounds: tuple[FloatArray, FloatArray] | None = None
    constant_arrays: tuple[np.ndarray, ...] = ()
    kernel_key: Hashable = None
    is_resizable: bool = False
    input_indices: NDArray[np.int64] | None = None
    bias_indices: NDArray[np.int64] | None = None
    parameter_scales: FloatArray | None = None
    first_spread: FloatArray | None = None

    def __post_init__(self) -> None:
        self.size = validation.validate_integer(
            "the number of parameters", self.size, 1, MAX_PARAMETERS
        )
        self.memory_size = validation.validate_integer(
            "memory_size", self.memory_size, 0, MAX_MEMORY_SIZE
        )
        self.constant_arrays = tuple(
            np.ascontiguousarray(array, np.int64 if np.asarray(array).dtype.kind in "iu" else float)
            for array in self.constant_arrays
        )

    def make_parameter_space(self) -> "ParameterSpace":
        return ParameterSpace(self)

    def get_constant_arrays(self, dtype: str) -> list[np.ndarray]:
        """Return `constant_arrays`, with floats converted to `dtype`."""
        return [np.asarray(x, dtype) if x.dtype.kind == "f" else x for x in self.constant_arrays]

    def get_kernel[Kernel](
        self, key: Hashable, build: Callable[[], Kernel], *traced_classes: type
    ) -> Kernel:
        """Return the cached kernel that `build` compiles from this policy and `traced_classes`."""
        policy_class = type(self.policy)
        return KERNEL_CACHE.get_kernel(
            (key, policy_class, self.kernel_key), build, [policy_class, *traced_classes], owner=self
        )

    @property
    def is_builtin(self) -> bool:
        """Whether the policy is trusted to index correctly, and may be traced with fused sums."""
        return is_builtin(type(self.policy))

    def size_buffers(
        self, parameters: BufferView, memory: BufferView
    ) -> tuple[BufferView, BufferView]:
        """Return the views that `act` receives. Their sizes are static unless `is_resizable`."""
        if self.is_resizable and self.is_builtin:
            return parameters.as_constant(parameters.size), memory
        return self._guard(parameters.as_constant(self.size)), self._guard(
            replace(memory, size=self.memory_size)
        )

    def view_constant_arrays(self, buffers: Sequence[BufferView]) -> list[BufferView]:
        """Return the views of `constant_arrays` that `act` receives."""
        views = []
        for buffer, array in zip(buffers, self.constant_arrays, strict=True):
            is_integer = array.dtype.kind == "i" and array.size > 0
            value_range = (int(array.min()), int(array.max())) if is_integer else None
            views.append(replace(buffer.as_constant(len(array)), value_range=value_range))
        return list(map(self._guard, views))

    def trace_initialization(self, *buffers: BufferView) -> None:
        """Trace `initialize_memory`."""
        with self._enter_policy_code():
            self.initialize_memory(*buffers)

    def compute_outputs(
        self, parameters: BufferView, observation: BufferView | Sequence[Real], *buffers: BufferView
    ) -> Sequence[Real]:
        """Trace `act`, and validate the number of its outputs."""
        if isinstance(observation, BufferView):
            observation = self._guard(observation)
        with self._enter_policy_code():
            outputs = self.act(parameters, observation, *buffers)
        if not hasattr(outputs, "__len__") or len(outputs) != self.interface.outputs:
            received = len(outputs) if hasattr(outputs, "__len__") else "a scalar"
            raise ValueError(
                f"act must return a sequence of {self.interface.outputs} outputs, not {received}"
            )
        return outputs

    def _guard(self, view: BufferView) -> BufferView:
        return replace(view, is_checked=not self.is_builtin)

    def _enter_policy_code(self) -> AbstractContextManager[None]:
        return nullcontext() if self.is_builtin else enter_user_code(type(self.policy).__name__)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.policy.fit, (self.interface,)


class ParameterSpace(Box):
    """The `Box` of a policy's parameters. It refers to the policy, so that a method can grow it."""

    def __init__(self, fitted_policy: FittedPolicy) -> None:
        bounds = fitted_policy.bounds or (-np.inf, np.inf)
        low, high = (np.full(fitted_policy.size, bound, float) for bound in bounds)
        super().__init__(low, high, (fitted_policy.size,), np.float64)
        self.fitted_policy = fitted_policy


def compute_edge_indices(
    edges: NDArray[np.int64], input_count: int, has_bias: bool = True
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return `input_indices` and `bias_indices` for (source, destination) `edges`.

    The network's nodes are numbered with the inputs first, followed by the bias.
    """
    sources, destinations = edges.T
    bias_edge_by_node = np.full(destinations.max() + 1, -1)
    (bias_edges,) = np.nonzero((sources == input_count) & has_bias)
    bias_edge_by_node[destinations[bias_edges]] = bias_edges
    return np.where(sources < input_count, sources, -1), bias_edge_by_node[destinations]
