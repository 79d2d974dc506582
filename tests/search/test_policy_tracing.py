"""A user's policy behaves as Python would on every backend, or is rejected."""

import gc

import numpy as np
import pytest
from helpers import SWIMMER

import agents
from swim_envs.compiler import cache, cpu
from swim_envs.compiler.tracer import TraceError
from swim_envs.maths import loop, normal

PARAMETERS = np.array([0.01, 0.02, 0.03, 0.4])


def make_controller(compute_output):
    class FunctionPolicy(agents.Policy):
        def fit(self, interface):
            def act(*arguments):
                return [compute_output(*arguments), 0.0]

            return agents.FittedPolicy(self, interface, act, size=4, memory_size=4)

    return agents.Controller.from_parameters(
        SWIMMER, FunctionPolicy(), PARAMETERS, env_kwargs={"max_episode_steps": 20}
    )


def sum_over(count, compute_term):
    return loop(count, lambda index, total: total + compute_term(index), 0.0)


@pytest.mark.parametrize(
    "compute_output",
    [
        lambda p, x, m: sum_over(4, lambda i: p[3 - i] * x[2 * i] * (0.5 * i + 1)),
        lambda p, x, m: sum_over(2, lambda i: sum(p[i * 2 : (i + 1) * 2])),
        lambda p, x, m: sum_over(2, lambda i: sum_over(2, lambda j: p[2 * i :][j] * (i < j))),
        lambda p, x, m: sum(x + [1.0]) * p[-3] + sum((2.0, *x[:1])) * p[0],  # noqa: RUF005
        lambda p, x, m: np.array(p) @ np.array(x[:4]) + sum_over(0, lambda i: p[i + 99]),
    ],
)
def test_loops_and_sequences_match_python_on_both_backends(compute_output):
    controller = make_controller(compute_output)
    episode = agents.play(controller)
    assert episode.total == controller.returns()[0]
    expected = compute_output(PARAMETERS.tolist(), episode.observations[5].tolist(), None)
    assert episode.actions[5, 0] == np.float32(np.clip(expected, -1, 1))


@pytest.mark.parametrize(
    "compute_output",
    [
        lambda p, x, m: sum_over(4, lambda i: p[i - 1]),
        lambda p, x, m: sum_over(5, lambda i: p[i]),
        lambda p, x, m: sum_over(4, lambda i: x[i * 10**9]),
        lambda p, x, m: sum_over(3, lambda i: p[i * i + 1]),
        lambda p, x, m: sum_over(4, lambda i: p[i:][1]),
        lambda p, x, m: sum_over(4, lambda i: p[i : i + 2][0]),
        lambda p, x, m: loop(4, lambda i, carry: m.__setitem__(i + 1, 0.0) or carry, 0.0),
    ],
)
def test_an_index_that_can_leave_its_range_is_rejected(compute_output):
    for run in (agents.play, agents.Controller.returns):
        with pytest.raises(IndexError, match="index"):
            run(make_controller(compute_output))


def accumulate_outside_the_carry(parameters, observation, memory):
    terms = [0.0]
    loop(4, lambda index, carry: terms.append(terms[-1] + parameters[0]))
    return terms[-1]


def count_iterations(parameters, observation, memory):
    calls = []
    return sum_over(4, lambda index: calls.append(None) or len(calls))


@pytest.mark.parametrize(
    ("compute_output", "message"),
    [
        (accumulate_outside_the_carry, "carry"),
        (count_iterations, "side effects"),
        (lambda p, x, m: np.random.default_rng().normal(), "random numbers"),
        (lambda p, x, m: normal(), "only a task"),
        (lambda p, x, m: sum_over(p[0], lambda i: 1.0), "times must be an integer"),
        (lambda p, x, m: loop(2, lambda i, carry: p[i], False), "boolean"),
        (lambda p, x, m: p[1.5], "integer"),
    ],
)
def test_side_effects_and_type_errors_are_rejected(compute_output, message):
    with pytest.raises(TraceError, match=message):
        make_controller(compute_output).returns()


def test_an_evicted_kernel_frees_its_engine_before_its_context(monkeypatch):
    disposed, dispose_engine = [], cpu._dispose_engine

    def record_disposal(engine, context):
        assert not (engine.closed or context.closed)
        dispose_engine(engine, context)
        disposed.append(engine.closed and context.closed)

    monkeypatch.setattr(cpu, "_dispose_engine", record_disposal)
    monkeypatch.setattr(cpu, "KERNEL_CACHE", cache.KernelCache())
    monkeypatch.setattr(cache, "_MAX_ENTRY_COUNT", 1)
    for value in range(4):
        cpu.compile_kernel(lambda output, x=value: output.assign([x]), ["float64"], 1)
    gc.collect()
    assert disposed == [True] * 3
