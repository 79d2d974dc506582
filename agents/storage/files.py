"""Atomic file I/O, and the format header that identifies each of the project's files."""

import contextlib
import csv
import json
import os
import re
import reprlib
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from agents.registry import UnsupportedError
from swim_envs import validation

PathLike = str | os.PathLike[str]
type JsonObject = dict[str, Any]

FORMAT_VERSION = 2  # Shared by controller, run, search and study files.
MAX_JSON_BYTES = 32 * 2**20


class CorruptFileError(ValueError):
    """A file that no release can read, and that may therefore be overwritten."""


@contextlib.contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block exits without an exception.

    As with `open(path, "w")`, a symbolic link is followed and an existing file keeps its mode.
    """
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not path.is_file():  # A device or a pipe cannot be replaced.
        yield path
        return
    target = path.resolve()
    temporary_path = target.with_name(f".{path.stem}.{threading.get_native_id()}.part{path.suffix}")
    try:
        if target.exists():
            target.open("a").close()  # Raises if the file is read-only.
            temporary_path.touch()
            shutil.copymode(target, temporary_path)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        if str(error.filename) != str(temporary_path):
            raise
        raise type(error)(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


def remove_temporary_files(directory: Path) -> None:
    """Delete what `write_atomically` left in a killed process. The caller must hold the lock."""
    for path in directory.glob(".*.part*"):
        if re.fullmatch(r"\..+\.\d+\.part(\.\w+)?", path.name):
            path.unlink()


@contextlib.contextmanager
def wrap_read_errors(path: PathLike, kind: str) -> Iterator[None]:
    """Convert any error from parsing a file into a one-line error that names the file.

    Args:
        path: The file that the block reads.
        kind: Its format: "controller", "run", "search" or "study".

    Raises:
        CorruptFileError: If the content is invalid.
        ValueError: If the file requires a newer release, or a class that is not imported.
        OSError: Unchanged, if the file is missing, is a directory or may not be read.
    """
    try:
        yield
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except Exception as error:
        if isinstance(error, KeyError):
            cause = f"the key {error} is missing"
        else:
            cause = " ".join(str(error).split())
        error_class = ValueError if isinstance(error, UnsupportedError) else CorruptFileError
        raise error_class(f"cannot read {path} as a {kind} file: {cause}") from error


def load_if_valid[T](load: Callable[[Path], T], path: Path) -> T | None:
    """Return `load(path)`, or None if the file is missing or corrupt and may be rewritten."""
    with contextlib.suppress(FileNotFoundError, CorruptFileError):
        return load(path)
    return None


def add_format_header(kind: str, content: JsonObject) -> JsonObject:
    """Return `content`, preceded by the "format" and "version" keys."""
    return {"format": f"swim-envs {kind}", "version": FORMAT_VERSION, **content}


def read_format_version(data: object, kind: str) -> int:
    """Validate the format header of parsed JSON, and return its version.

    Raises:
        ValueError: If `data` is not a file of the format `kind`.
        UnsupportedError: If its version is above `FORMAT_VERSION`.
    """
    expected_format = f"swim-envs {kind}"
    if not isinstance(data, dict):
        raise ValueError(f'expected a JSON object with a "format" key, not {reprlib.repr(data)}')
    if (stored_format := data.get("format")) != expected_format:
        raise ValueError(f'"format" must be {expected_format!r}, not {reprlib.repr(stored_format)}')
    version = validation.validate_integer('"version"', data["version"], 1, 10**9)
    if version > FORMAT_VERSION:
        raise UnsupportedError(
            f'"version" is {version}, but this release reads format versions up to '
            f"{FORMAT_VERSION}; install a newer swim-envs"
        )
    return version


def write_csv(path: PathLike, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a UTF-8 CSV file atomically."""
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        csv.writer(file).writerows(map(_escape_formula, row) for row in chain([header], rows))


def _escape_formula(cell: object) -> object:
    """Prefix an apostrophe to a string that a spreadsheet would execute as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def read_json(path: PathLike) -> Any:
    """Parse a JSON file of at most `MAX_JSON_BYTES`."""
    with Path(path).open("rb") as file:
        content = file.read(MAX_JSON_BYTES + 1)
    if len(content) > MAX_JSON_BYTES:
        raise ValueError(f"the file exceeds the size limit of {MAX_JSON_BYTES // 2**20} MB")
    try:
        return json.loads(content)  # Given bytes, this also accepts a byte-order mark and UTF-16.
    except ValueError as error:
        raise ValueError(f"the file is truncated or is not JSON ({error})") from None


def write_json(path: PathLike, data: JsonObject) -> None:
    """Write a JSON object atomically, with one line for each top-level key."""
    lines = [f" {json.dumps(key)}: {json.dumps(data[key], allow_nan=False)}" for key in data]
    content = ("{\n" + ",\n".join(lines) + "\n}\n").encode()
    if len(content) > MAX_JSON_BYTES:
        raise ValueError(
            f"cannot write {path}: {len(content):,} bytes exceed the size limit of "
            f"{MAX_JSON_BYTES // 2**20} MB"
        )
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
