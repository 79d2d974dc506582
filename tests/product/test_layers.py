"""The import graph is layered and acyclic, including lazy and annotation-only imports."""

import ast
import graphlib

from helpers import ROOT

LAYERS = [
    "swim_envs.arrays",
    "swim_envs.validation",
    "swim_envs.compiler",
    "swim_envs.maths",
    "swim_envs.physics",
    "swim_envs.tasks",
    "swim_envs.registry swim_envs.rendering swim_envs.simulation",
    "swim_envs.attributes swim_envs.model swim_envs.jax swim_envs.sb3",
    "swim_envs.env swim_envs.vector",
    "swim_envs",
    "agents.registry agents.environments agents.tables agents.parallel",
    "agents.policies",
    "agents.methods agents.rollouts",
    "agents.storage agents.evaluation agents.export",
    "agents.controller agents.plots agents.presets",
    "agents.playback agents.sweeps",
    "agents.training agents.realaigym",
    "agents.studies",
    "agents.cli",
    "agents agents.__main__",
]
LAYER_INDICES = {name: index for index, layer in enumerate(LAYERS) for name in layer.split()}
MODULE_PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("swim_envs", "agents")
    for path in (ROOT / package).rglob("*.py")
}


def find_imports(path):
    """Return the project's modules that the file at `path` imports anywhere."""
    modules = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            modules |= {name if name in MODULE_PATHS else node.module for name in names}
    return modules & MODULE_PATHS.keys()


def get_component(module):
    return ".".join(module.split(".")[:2])


IMPORTS = {module: find_imports(path) - {module} for module, path in MODULE_PATHS.items()}


def test_components_import_only_from_lower_layers():
    violations = [
        (module, imported)
        for module, imports in IMPORTS.items()
        for imported in imports
        if get_component(imported) != get_component(module)
        and LAYER_INDICES[get_component(imported)] >= LAYER_INDICES[get_component(module)]
    ]
    assert violations == []


def test_modules_have_no_import_cycle():
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) == MODULE_PATHS.keys()


def test_methods_import_no_environment_code():
    imported = {
        get_component(name)
        for module, imports in IMPORTS.items()
        if get_component(module) == "agents.methods"
        for name in imports
    }
    allowed = {"agents.methods", "agents.policies", "agents.registry"}
    assert imported <= allowed | {"swim_envs.validation", "swim_envs.arrays"}


def test_the_packages_use_only_python_3_12_syntax():
    for path in MODULE_PATHS.values():
        assert ast.parse(path.read_text(encoding="utf-8"), feature_version=(3, 12))
