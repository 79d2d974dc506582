"""Compiles LLVM IR to a Python callable for the host processor."""

import ctypes
import functools
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm

from swim_envs.compiler.buffers import trace_kernel
from swim_envs.compiler.cache import KERNEL_CACHE
from swim_envs.compiler.codegen import generate_llvm_ir
from swim_envs.compiler.precision import PRECISIONS

# Takes C-contiguous NumPy arrays, and checks neither their dtypes nor their sizes.
type Kernel = Callable[..., object]


def compile_kernel(
    function: Callable[..., Any], dtypes: Sequence[str], lane_count: int, release_gil: bool = False
) -> Kernel:
    """Trace and compile `function`, which takes one `BufferView` for each of `dtypes`."""
    arrays = ", ".join(f"ptr %data{index}" for index in range(len(dtypes)))
    kernel = generate_llvm_ir(trace_kernel(function, dtypes, lane_count), dtypes, lane_count)
    body = f"call void @kernel(i64 0, {arrays})"
    return build_python_callable(len(dtypes), body, kernel, release_gil)


@functools.cache
def get_simd_width(dtype: str = "float64") -> int:
    """Return the number of `dtype` values in one SIMD register."""
    features = _get_cpu_features()
    bit_count = 512 if "+avx512f" in features else 256 if "+avx" in features else 128
    return bit_count // PRECISIONS[dtype].bit_count


@functools.cache
def get_register_count() -> int:
    """Return the number of SIMD registers."""
    features = _get_cpu_features()
    return 16 if "+sse2" in features and "+avx512f" not in features else 32


def _get_cpu_features() -> list[str]:
    """Return the host's features, less those in SWIM_ENVS_WITHOUT (for example "avx512f")."""
    disabled = [f"-{name}" for name in os.environ.get("SWIM_ENVS_WITHOUT", "").split(",") if name]
    host_features = llvm.get_host_cpu_features().flatten().split(",")
    return [name for name in host_features if f"-{name[1:]}" not in disabled] + disabled


def build_python_callable(
    array_count: int, body: str, definitions: str, release_gil: bool = False
) -> Kernel:
    """Compile a CPython built-in function of arrays. A `ctypes` call takes ten times as long.

    Args:
        array_count: The number of arguments.
        body: LLVM instructions, which find the arrays' data at `%data0`, `%data1` and so on.
        definitions: The LLVM types and functions that `body` uses.
        release_gil: Whether other Python threads may run during `body`.
    """
    api = ctypes.pythonapi
    lines = [definitions, "define ptr @call(ptr %self, ptr %arguments, i64 %count) {", "entry:"]
    lines += [
        f"%slot{index} = getelementptr ptr, ptr %arguments, i64 {index}\n"
        f"%array{index} = load ptr, ptr %slot{index}\n"
        # In NumPy's ABI, an array's data pointer directly follows the object header.
        f"%field{index} = getelementptr i8, ptr %array{index}, i64 {object.__basicsize__}\n"
        f"%data{index} = load ptr, ptr %field{index}"
        for index in range(array_count)
    ]
    if release_gil:
        body = f"%thread = call ptr {format_function_pointer(api.PyEval_SaveThread)}()\n{body}\n"
        body += f"call void {format_function_pointer(api.PyEval_RestoreThread)}(ptr %thread)"
    lines += [body, f"%result = call ptr {format_function_pointer(api.PyBool_FromLong)}(i64 0)"]
    module_text = "\n".join([*lines, "ret ptr %result", "}"])
    return KERNEL_CACHE.get_kernel(module_text, lambda: _compile_module(module_text))


def format_function_pointer(function: Any) -> str:
    """Return an LLVM constant for the address of a `ctypes` function."""
    return f"inttoptr (i64 {ctypes.cast(function, ctypes.c_void_p).value} to ptr)"


class _PyMethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_METH_FASTCALL = 0x80
_create_builtin_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def _compile_module(module_text: str) -> Kernel:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), ",".join(_get_cpu_features()), jit=True
    )
    context = llvm.create_context()
    module = llvm.parse_assembly(module_text, context)
    module.verify()  # Invalid IR would abort the process during code generation.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # Promotes variables to registers.
    passes.add_aggressive_dce_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    definition = _PyMethodDef(b"kernel", engine.get_function_address("call"), _METH_FASTCALL, None)
    # The function keeps `definition` alive. At exit, threads may still be running its code.
    weakref.finalize(definition, _dispose_engine, engine, context).atexit = False
    return _create_builtin_function(ctypes.addressof(definition), definition, None)


def _dispose_engine(engine: llvm.ExecutionEngine, context: llvm.ContextRef) -> None:
    """Free the engine first: its module belongs to the context."""
    engine.close()
    context.close()
