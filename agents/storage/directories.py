"""Locks and manifests, which reserve an output directory for one experiment."""

import contextlib
import reprlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from agents.rollouts import RolloutBackend
from agents.storage import configs, files, migrations, values
from agents.storage.files import JsonObject

_LOCK_FILE = ".lock"


class Manifest(NamedTuple):
    """The stored description of a directory's experiment: `search.json` or `study.json`."""

    content: JsonObject  # In the current schema.
    is_legacy: bool  # See `migrations.is_legacy`.


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` if necessary, and hold an exclusive lock on it.

    The operating system owns the lock, so a killed process leaves no stale one.

    Raises:
        ValueError: If `directory` is a file, or is already locked.
    """
    import filelock

    if directory.exists() and not directory.is_dir():
        raise ValueError(f"out must be a directory, but {directory} is a file")
    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory / _LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise ValueError(
            f"the output directory {directory} is in use by another search; wait for it to "
            "finish, or choose another directory"
        ) from None
    try:
        files.remove_temporary_files(directory)
        yield
    finally:
        with contextlib.suppress(OSError):  # Windows cannot delete an open file.
            (directory / _LOCK_FILE).unlink()
        lock.release()


def describe_environment(backend: RolloutBackend) -> JsonObject:
    """Return the manifest entries that identify the environment.

    Raises:
        ValueError: If a controller file could not store its keyword arguments or its spaces.
    """
    return {
        "env_id": backend.env_id,
        "factory": backend.factory,
        "env_kwargs": values.to_json("env_kwargs", backend.env_kwargs),
        "interface": configs.interface_to_json(backend.interface),
    }


def read_manifest(path: Path, kind: str, reserved_names: Iterable[str] = ()) -> Manifest | None:
    """Read and migrate a manifest.

    Args:
        path: The manifest file.
        kind: "search" or "study".
        reserved_names: Files that must not exist in a directory that has no manifest.

    Returns:
        The manifest, or None if the directory is free for a new experiment.

    Raises:
        ValueError: If the manifest is unreadable, or is missing although a reserved name exists.
    """
    if not path.exists():
        for name in reserved_names:
            if (path.parent / name).exists():
                raise ValueError(
                    f"the output directory {path.parent} already contains {name}, which does not "
                    f"belong to this {kind}; choose another directory"
                )
        return None
    with files.wrap_read_errors(path, kind):
        data = files.read_json(path)
        return Manifest(migrations.migrate_manifest(data, kind), migrations.is_legacy(data))


def has_legacy_manifest(directory: Path) -> bool:
    """Return `migrations.is_legacy` of the manifest, or False if there is no readable one."""
    for name in ("search.json", "study.json"):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            return migrations.is_legacy(files.read_json(directory / name))
    return False


def check_manifest_matches(
    directory: Path, stored: JsonObject, expected: JsonObject, key_prefix: str = ""
) -> None:
    """Raise `ValueError` at the first entry of `expected` that differs from `stored`.

    Nested objects are compared on the keys of both, and a missing key equals None.
    """
    for key, expected_value in values.as_lists(expected).items():
        stored_value = values.as_lists(stored.get(key))
        if isinstance(stored_value, dict) and isinstance(expected_value, dict):
            expected_entries = dict.fromkeys(stored_value) | expected_value
            check_manifest_matches(directory, stored_value, expected_entries, f"{key_prefix}{key}.")
        elif key == "dtype" and key not in stored and key_prefix.startswith("interface."):
            continue  # A discrete space that is stored without its dtype matches any.
        elif not (
            migrations.is_wildcard(key, stored_value) or _is_equal(stored_value, expected_value)
        ):
            raise ValueError(
                f"the output directory {directory} contains a different experiment, whose "
                f"{key_prefix}{key} is {reprlib.repr(stored_value)} and not "
                f"{reprlib.repr(expected_value)}; choose another directory"
            )


def _is_equal(left: object, right: object) -> bool:
    """Compare like `==`, except that a boolean never equals a number."""
    return left == right and isinstance(left, bool) == isinstance(right, bool)
