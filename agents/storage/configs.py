"""JSON codecs for policies, methods and environment interfaces."""

import dataclasses
from typing import Any

import gymnasium as gym

from agents.policies import EnvInterface
from agents.registry import NamedConfig
from agents.storage import spaces, values
from agents.storage.files import JsonObject
from swim_envs import validation
from swim_envs.compiler.cache import is_builtin


def config_to_json(config: NamedConfig) -> JsonObject:
    """Encode a policy or a method as its registered name and its dataclass fields.

    Raises:
        ValueError: If the fields do not describe `config` fully, or cannot be encoded.
    """
    cls = type(config)
    field_names: list[str] = []
    if dataclasses.is_dataclass(cls):
        field_names = [field.name for field in dataclasses.fields(cls)]
    elif vars(config):
        raise ValueError(
            f"{cls.__name__} cannot be saved, because it has instance attributes but is not a "
            "dataclass; decorate it with @dataclass(frozen=True)"
        )
    if "name" in field_names:
        raise ValueError(
            f"{cls.__name__} cannot be saved, because `name` is a dataclass field; "
            "assign `name` without an annotation"
        )
    fields = values.to_json(cls.__name__, {name: getattr(config, name) for name in field_names})
    # Built-in classes accept any sequence type, so their files need no `$tuple` or `$array` tags.
    return {"name": config.name, **(values.as_lists(fields) if is_builtin(cls) else fields)}


def config_from_json(base_class: type[NamedConfig], data: JsonObject) -> Any:
    """Instantiate the registered subclass of `Policy` or `Method` that `data` names."""
    fields = values.from_json(data)
    return base_class.get_class(fields.pop("name"))(**fields)


def interface_to_json(interface: EnvInterface) -> JsonObject:
    """Encode the spaces, time step and task metadata of an environment."""
    return {
        "dt": interface.dt,
        "task": interface.task,
        "max_torque": list(interface.max_torque),
        **({"min_torque": list(interface.min_torque)} if interface.min_torque else {}),
        "observation_space": spaces.to_json(interface.observation_space),
        "action_space": spaces.to_json(interface.action_space),
    }


def interface_from_json(data: JsonObject) -> EnvInterface:
    """Decode the result of `interface_to_json`, ignoring any other keys."""

    def decode_space(key: str) -> gym.Space[Any]:
        try:
            return spaces.from_json(data[key])
        except (ValueError, TypeError, AssertionError, FloatingPointError) as error:
            raise ValueError(f"{key} is invalid: {error}") from None

    return EnvInterface(
        decode_space("observation_space"),
        decode_space("action_space"),
        None if data["dt"] is None else validation.validate_positive("dt", data["dt"]),
        data["task"],
        tuple(validation.validate_number("max_torque", torque) for torque in data["max_torque"]),
        tuple(validation.validate_real("min_torque", x) for x in data.get("min_torque", ())),
    )
