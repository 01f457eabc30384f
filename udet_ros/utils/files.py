"""Reading users' text files, and writing files that are whole or absent."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from udet_ros.utils.errors import UdetError

SHARE = next(
    folder
    for parent in Path(__file__).parents[2:]
    for folder in (parent, parent / "share" / "udet_ros")
    if (folder / "msg" / "UncertainDetection.msg").is_file()
)
"""Where `config/`, `launch/` and `msg/` are: the checkout, or the installation's share folder."""
_MAX_NUMBER = 1e15
"""Products of larger ones could overflow."""


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte-order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UdetError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield `FILE:LINE`, for error messages, and the stripped text of each non-blank line."""
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if line.strip():
            yield f"{path}:{number}", line.strip()


def read_numbers(place: str, fields: Iterable[str]) -> list[float]:
    """Read finite numbers. An error starts with `place`."""
    try:
        numbers = [float(field) for field in fields]
    except ValueError as error:
        raise UdetError(f"{place}: {error}") from error
    if not all(abs(number) < _MAX_NUMBER for number in numbers):
        raise UdetError(f"{place}: a value is not a finite number below {_MAX_NUMBER:g}")
    return numbers


def read_json(path: Path) -> Any:
    """Read a JSON file."""
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UdetError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from error
    except (ValueError, RecursionError) as error:  # A number or a nesting past Python's limits.
        raise UdetError(f"{path} is not valid JSON: {error}") from error


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file of names and values."""
    try:
        values = yaml.safe_load(read_text(path)) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:  # Such as a 13th month.
        raise UdetError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(values, dict):
        raise UdetError(f"{path} must hold `name: value` lines")
    return values


def refuse_existing(path: Path) -> None:
    """Raise unless `path` is absent or an empty folder."""
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise UdetError(f"{path} already exists; remove it or choose another path")


@contextmanager
def atomic_write(path: Path, *, folder: bool = False) -> Iterator[Path]:
    """Give a scratch path which becomes `path` if the block succeeds. A `folder` is made first."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as parent:
        scratch = Path(parent) / path.name
        if folder:
            scratch.mkdir()
        yield scratch
        if scratch.is_dir() and path.is_dir():  # An empty folder may be someone's working folder.
            refuse_existing(path)
            for entry in scratch.iterdir():
                shutil.move(entry, path)
        else:
            scratch.replace(path)
