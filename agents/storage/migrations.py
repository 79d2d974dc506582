"""Migrations from format version 1 (release 0.1.0) to the current schema.

Each `migrate_*` function takes a parsed file of any supported version, validates its format header
and returns the content in the current schema. Files on disk are never modified.
"""

from typing import Any

import numpy as np

from agents.methods import Method
from agents.storage import configs, files, values
from agents.storage.files import JsonObject

# In a migrated manifest, a setting that version 1 did not distinguish. It matches every value.
# Extending a version 1 study writes it to a version 2 file, so it must stay readable there.
WILDCARD = "any"
_WILDCARD_KEYS = ("adapt", "episodes", "paired", "parents")

_V1_DEFAULT_PARENTS = 0.3
_SPEED_PER_SUBSTEP = 40.0  # rad/s


def is_legacy(data: JsonObject) -> bool:
    """Return whether a parsed, unmigrated manifest is of a search that cannot be replayed.

    These are all of version 1, and two searches of release 0.2.0, which wrote no "dtype": the
    default one on the pendulum, and the automatic schedule.
    """
    if data["version"] < files.FORMAT_VERSION:
        return True
    if "dtype" in data:
        return False
    has_changed = data.get("exact", True) or data["interface"]["task"] == "DoublePendulum"
    searches = data["methods"].values() if "methods" in data else [data]
    return has_changed and any(search["method"] is None for search in searches)


def is_wildcard(key: str, stored_value: object) -> bool:
    """Return whether a manifest entry matches every value."""
    return key in _WILDCARD_KEYS and stored_value == WILDCARD


def migrate_controller(data: JsonObject) -> JsonObject:
    """Return the content of a controller file in the current schema."""
    if files.read_format_version(data, "controller") == files.FORMAT_VERSION:
        return data
    env_kwargs = data["env_kwargs"]
    substeps = env_kwargs.get("substeps") if isinstance(env_kwargs, dict) else None
    if data["task"] == "DoublePendulum" and substeps is not None:
        # In version 1, `substeps` also determined the pendulum's speed limit.
        env_kwargs = env_kwargs | {"max_speed": _SPEED_PER_SUBSTEP * substeps}
    return _migrate_interface(data) | {"env_kwargs": values.to_json("env_kwargs", env_kwargs)}


def migrate_run(metadata: JsonObject, arrays: dict[str, Any]) -> tuple[JsonObject, dict[str, Any]]:
    """Return the JSON metadata and the arrays of a run file in the current schema.

    The controller under "best" has its own format header, and is migrated when it is decoded.
    """
    if files.read_format_version(metadata, "run") == files.FORMAT_VERSION:
        return metadata, arrays
    # In version 1, every candidate of a run had the same number of episodes.
    confirmation_episodes = arrays["confirmations"][:, 1].sum()
    episodes_per_candidate = (metadata["episodes"] - confirmation_episodes) // len(
        arrays["returns"]
    )
    return (
        metadata | {"steps": None, "failed_confirmations": 0, "choices": []},
        arrays | {"costs": np.array([[0, episodes_per_candidate]]), "varied_returns": np.empty(0)},
    )


def migrate_manifest(data: JsonObject, kind: str) -> JsonObject:
    """Return a manifest in the current schema. `kind` is "search" or "study"."""
    if files.read_format_version(data, kind) == files.FORMAT_VERSION:
        return data
    manifest = data | {
        "interface": _migrate_interface(data["interface"]),
        "episodes": WILDCARD if data["episodes"] == 1 else data["episodes"],
    }
    if kind == "search":  # Version 1 always trained on the nominal task.
        return {"exact": True} | manifest | {"method": _migrate_method(data["method"])}
    methods = {
        label: entry | {"method": _migrate_method(entry["method"])}
        for label, entry in data["methods"].items()
    }
    return manifest | {"methods": methods}


def _migrate_method(method: JsonObject) -> JsonObject:
    """Add the fields that version 1 lacked. Those whose default has changed become wildcards."""
    if method["name"] not in Method.registered_classes:
        return method
    method = configs.config_to_json(configs.config_from_json(Method, method))
    method["adapt"] = WILDCARD
    if "parents" in method:
        method["paired"] = WILDCARD
        if method["parents"] == _V1_DEFAULT_PARENTS:  # Version 1 stored its defaults explicitly.
            method["parents"] = WILDCARD
    return method


def _migrate_interface(interface: JsonObject) -> JsonObject:
    """Restore a task's infinite observation bounds, which version 1 stored as the float32 limit."""
    space = interface["observation_space"]
    if not interface["task"] or space["type"] != "Box":
        return interface
    float32_max = float(np.finfo(np.float32).max)
    bounds = {
        key: [None if bound in (float32_max, -float32_max) else bound for bound in space[key]]
        for key in ("low", "high")
    }
    return interface | {"observation_space": space | bounds}
