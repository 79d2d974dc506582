import re

import pytest
from helpers import run_python

import agents

cuda = pytest.importorskip("numba.cuda")
pytest.importorskip("numba_cuda")

CASES = """
    import agents, itertools, swim_envs, numpy as np
    from helpers import ACROBOT, PENDULUM, SWIMMER, RANDOMIZED_KWARGS, import_example
    import_example("cart_pole")
    DTYPES = "float64", "float32"
    cases = [
        (SWIMMER, agents.CPG(), 10, {}),
        (PENDULUM, agents.RecurrentNet(1), 33, {"cost_start": 0, **RANDOMIZED_KWARGS[PENDULUM]}),
        ("MyCartPole-v0", agents.MLP(2), 13, {"frame_skip": 3}),
        (ACROBOT, agents.BlendedLQR.from_model(swim_envs.Model(ACROBOT), 1), 25, {}),
    ]
"""
COMPARE_RETURNS = """
    from agents.rollouts import cuda
    for (env_id, policy, size, kwargs), dtype in itertools.product(cases, DTYPES):
        cuda._MAX_FLOATS_PER_LAUNCH = 1  # so that a batch takes several launches
        parameters = np.random.default_rng(0).uniform(-1, 1, (35, size))
        kwargs |= {"max_episode_steps": 3, "reset_noise": 0.2}
        cpu, gpu = (
            agents.evaluate(
                env_id, policy, parameters, env_kwargs=kwargs, episodes=2, device=d, dtype=dtype
            )
            for d in ("cpu", "cuda")
        )
        print((cpu == gpu).all())
"""


def test_the_cuda_simulator_is_bitwise_equal_to_the_cpu():
    assert run_python(CASES + COMPARE_RETURNS, NUMBA_ENABLE_CUDASIM=1) == "True\n" * 8


@pytest.mark.skipif(not cuda.is_available(), reason="needs a GPU")
def test_a_gpu_is_bitwise_equal_to_the_cpu():
    assert run_python(CASES + COMPARE_RETURNS) == "True\n" * 8


@pytest.mark.skipif(cuda.is_available(), reason="needs a machine without a GPU")
def test_a_missing_gpu_is_reported():
    with pytest.raises(ValueError, match="no GPU was found"):
        agents.evaluate("Swimmer3Link-v0", agents.CPG(), [0] * 10, device="cuda")


def test_the_kernel_compiles_for_a_gpu_with_products_that_cannot_be_contracted():
    """The simulator runs Python, and so cannot show either."""
    code = """
    import numba, types
    from numba import cuda
    import functools
    from agents.rollouts import kernel, open_backend
    from swim_envs.compiler.cuda import compile_kernel
    cuda.dispatcher.get_current_device = lambda: types.SimpleNamespace(compute_capability=(9, 0))
    for (env_id, policy, _, env_kwargs), dtype in itertools.product(cases, DTYPES):
        backend = open_backend(env_id, env_kwargs)
        fitted_policy = policy.fit(backend.interface)
        trace = functools.partial(kernel.trace_episode_block, backend.layout, fitted_policy, True)
        dtypes = kernel.get_argument_dtypes(fitted_policy, dtype)
        arrays = tuple(numba.typeof(np.zeros(1, dtype)) for dtype in dtypes)
        print(cuda.compile_ptx(compile_kernel(trace, dtypes).py_func, arrays, cc=(9, 0))[0])
    """
    kernels = run_python(CASES + code).split(".visible .entry")[1:]
    assert len(kernels) == 8
    for ptx, suffix in zip(kernels, ["f64", "f32"] * 4, strict=True):
        assert ptx.count(f"mul.rn.{suffix}") > 20
        assert suffix == "f64" or ".f64" not in ptx
        for product in re.findall(rf"mul\.{suffix}\s+(%\w+),", ptx):
            assert not re.search(rf"(add|sub)\.{suffix}.*{product}\b", ptx)
