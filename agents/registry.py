"""The registry through which files and the command line look up policies and methods by name."""

from dataclasses import MISSING, fields
from typing import Any, ClassVar, Self

from swim_envs.compiler.cache import is_builtin


class UnsupportedError(ValueError):
    """A name or format that requires another release, or a module that has not been imported."""


class NamedConfig:
    """The base of frozen dataclasses with JSON-serializable fields, registered on definition.

    Each direct subclass (`Policy`, `Method`) has a separate registry of its own subclasses.

    Attributes:
        name: The registry key, by default the class name. A leading underscore prevents
            registration.
        registered_classes: The registry, from name to class.
    """

    name: ClassVar[str]
    registered_classes: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        if NamedConfig in cls.__bases__:
            cls.registered_classes = {}
            return
        # Unpickling a class that a script defines first creates an empty skeleton class, which
        # must not replace the registered one.
        is_skeleton = all(key.startswith("_") for key in vars(cls))
        cls.name = vars(cls).get("name", cls.__name__)
        existing = cls.registered_classes.get(cls.name)
        if existing and is_builtin(existing):
            raise ValueError(
                f"name={cls.name!r} belongs to agents.{existing.__name__}; "
                f"give {cls.__name__} a different name"
            )
        if not (cls.name.startswith("_") or (existing and is_skeleton)):
            cls.registered_classes[cls.name] = cls

    @classmethod
    def get_class(cls, name: object) -> type[Self]:
        """Return the subclass registered as `name`, or raise an `UnsupportedError`."""
        if not isinstance(name, str) or name not in cls.registered_classes:
            raise UnsupportedError(
                f"{cls.__name__.lower()} must be one of {', '.join(cls.registered_classes)}, not "
                f"{name!r}; for a user-defined class, import its module first (--import MODULE)"
            )
        return cls.registered_classes[name]

    @classmethod
    def validate_instance(cls, value: object) -> Self:
        """Return `value` if it is an instance of this class, or raise a `ValueError`."""
        if not isinstance(value, cls):
            builtin_classes = (  # Those that need no argument.
                x
                for x in cls.registered_classes.values()
                if is_builtin(x)
                and all(
                    f.default is not MISSING or f.default_factory is not MISSING for f in fields(x)
                )
            )
            examples = ", ".join(f"agents.{builtin.__name__}()" for builtin in builtin_classes)
            raise ValueError(
                f"{cls.__name__.lower()} must be an instance of agents.{cls.__name__}, such as "
                f"{examples}, not {value!r}"
            )
        return value
