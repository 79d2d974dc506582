"""A tracing JIT compiler from Python arithmetic to SIMD machine code or a CUDA kernel.

A function runs once on tracers (`tracer`, `buffers`), which emit an intermediate representation
(`ir`). The IR is differentiated (`autodiff`), or compiled for the CPU (`codegen`, `cpu`) or a GPU
(`cuda`). `work_queue` distributes the blocks of a CPU kernel over threads.
"""
