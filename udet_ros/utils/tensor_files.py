"""Tensors with a versioned JSON header, in one safetensors file."""

import json
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import atomic_write

type Tensors = dict[str, NDArray[Any]]

VERSION_KEY = "format_version"


def write_tensors(
    path: Path, kind: str, version: int, header: dict[str, Any], tensors: Tensors
) -> None:
    """Write a file of this `kind` and format `version`, whole or not at all."""
    # One metadata entry, because safetensors writes several in a random order.
    metadata = {f"udet_ros.{kind}": json.dumps(header | {VERSION_KEY: version})}
    packed = {name: tensor.copy(order="C") for name, tensor in tensors.items()}
    with atomic_write(path) as scratch:
        scratch.write_bytes(save(packed, metadata))


def read_tensors(path: Path, kind: str, version: int) -> tuple[dict[str, Any], Tensors]:
    """Read the header and tensors of a file of this `kind`, up to format `version`.

    The header has the file's own version under `VERSION_KEY`.
    """
    if not path.is_file():
        raise UdetError(f"there is no {kind} file at {path}")
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[f"udet_ros.{kind}"])
            found = header[VERSION_KEY]
            if found > version:
                raise UdetError(
                    f"{path} has {kind} format {found}, but this release reads up to {version}; "
                    "upgrade udet_ros"
                )
            return header, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise UdetError(f"{path} is cut off or is not a safetensors file: {error}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise UdetError(f"{path} is not a udet_ros {kind} file") from error


def is_of_kind(path: Path, kind: str) -> bool:
    """Tell whether `write_tensors` wrote this file as this `kind`."""
    try:
        with safe_open(path, "numpy") as file:
            return f"udet_ros.{kind}" in (file.metadata() or {})
    except (SafetensorError, OSError):
        return False
