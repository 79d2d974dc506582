"""The two published experiments, as keyword arguments for `compare`.

>>> study = agents.compare(**agents.presets.SWIMMER)
"""

from typing import Any

from agents.methods import CMAES, CMATWEANN, PSO, NelderMead, PyCMA, RandomSearch
from agents.policies import CPG, RecurrentNet

# Both publications run each method once, without restarts or online adaptation.
_PUBLISHED_OPTIONS: dict[str, Any] = {"restarts": 0, "adapt": False}
_STANDARD_CMA_OPTIONS: dict[str, Any] = {
    "parents": 0.5,
    "active": False,
    "paired": False,
    **_PUBLISHED_OPTIONS,
}
_THESIS_PYCMA = PyCMA(
    sigma=0.1, population=11, start="center", options={"CMA_active": False}, **_PUBLISHED_OPTIONS
)


def _make_thesis_cma(sigma: float) -> CMAES:
    return CMAES(sigma=sigma, population=11, start="center", **_STANDARD_CMA_OPTIONS)


def _make_paper_cma(add_node: float, add_edge: float) -> CMATWEANN:
    return CMATWEANN(
        sigma=0.5, min_sigma=0.001, add_node=add_node, add_edge=add_edge, **_STANDARD_CMA_OPTIONS
    )


# Wiesner (2011). Two of its settings are ambiguous, so both interpretations of each are included.
# The step size of 0.1 is either absolute, on coordinates from -10 to 10, or a fraction of that
# range. The initial simplex is either MATLAB's or the random one that the thesis describes.
SWIMMER: dict[str, Any] = {
    "env": "Swimmer3Link-v0",
    "methods": {
        "CMA-ES": (CPG(), _make_thesis_cma(0.005)),
        "PSO": (CPG(), PSO(population=50, **_PUBLISHED_OPTIONS)),
        "Simplex": (CPG(), NelderMead(simplex="matlab", start="random", **_PUBLISHED_OPTIONS)),
        "CMA-ES, wide step": (CPG(), _make_thesis_cma(0.1)),
        "Simplex, random points": (CPG(), NelderMead(simplex="random", **_PUBLISHED_OPTIONS)),
        "Random search": (CPG(), RandomSearch(adapt=False)),
        "CMA-ES, wide step, pycma": (CPG(), _THESIS_PYCMA),
    },
    "budget": 500,
    "seeds": 10,
}

# Moriguchi and Honiden (2012). The paper states no budget, so 50,000 episodes is this project's
# choice. The second pair of node and edge addition probabilities is the paper's.
PENDULUM: dict[str, Any] = {
    "env": "DoublePendulumSwingUp-v0",
    "env_kwargs": {"observation": "angles"},
    "methods": {
        **{
            f"CMA-NeuroES, {hidden} hidden": (RecurrentNet(hidden), _make_paper_cma(0, 0))
            for hidden in range(9)
        },
        **{
            f"CMA-TWEANN, {add_node}/{add_edge}": (
                RecurrentNet(),
                _make_paper_cma(add_node, add_edge),
            )
            for add_node, add_edge in [(0.001, 0.004), (0.005, 0.02), (0.025, 0.1)]
        },
        "CMA-TWEANN, our defaults": (RecurrentNet(), CMATWEANN()),
    },
    "budget": 50_000,
    "seeds": 10,
}
