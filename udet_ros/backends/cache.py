"""Converted networks on disk. A damaged, outdated or unreadable entry counts as a cache miss."""

import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path

from udet_ros.utils.files import atomic_write

_log = logging.getLogger(__name__)

_KEPT_ENTRIES = 32
_CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    """Return the folder of all that is cached, which may not exist yet."""
    # Unlike Path.expanduser, this does not raise for a user who has no home folder.
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(root) / "udet_ros"


def code_digest(*folders: Path) -> str:
    """Return a SHA-256 of the Python files in these folders, to make a cache key with."""
    files = [file for folder in folders for file in sorted(folder.glob("*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """Return the bytes stored under `key`, or else call `make` and store what it gives."""
    key_digest = hashlib.sha256(key.encode()).digest()
    path = cache_folder() / f"{key_digest.hex()}.network"

    def checksum(contents: bytes) -> bytes:
        return hashlib.sha256(key_digest + contents).digest()

    try:
        stored = path.read_bytes()
    except OSError:
        stored = b""
    if stored[:_CHECKSUM_BYTES] == checksum(stored[_CHECKSUM_BYTES:]):
        return stored[_CHECKSUM_BYTES:]
    contents = make()
    try:
        with atomic_write(path) as scratch:
            scratch.write_bytes(checksum(contents) + contents)
        for old in sorted(path.parent.glob("*.network"), key=os.path.getmtime)[:-_KEPT_ENTRIES]:
            old.unlink()
    except OSError as error:
        _log.warning("cannot cache the network, so the next start will be slow too: %s", error)
    return contents
