"""Converted networks on disk. Whatever is wrong with an entry, it is only a miss."""

import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path

from udet_ros.utils.files import atomic_write

_log = logging.getLogger(__name__)

_KEPT_ENTRIES = 32
_PACKAGE = Path(__file__).parents[1]
_DIGEST_BYTES = 32


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """Return what `make` gave for this key and this package's code, or call it and keep that."""
    digest = hashlib.sha256(key.encode())
    for part in ("models/ssd", "uncertainty", "backends"):
        for source in sorted((_PACKAGE / part).glob("*.py")):
            digest.update(source.read_bytes())
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "udet_ros"  # noqa: PTH111
    path = folder / f"{digest.hexdigest()}.network"

    def seal(contents: bytes) -> bytes:
        return hashlib.sha256(digest.digest() + contents).digest()

    try:
        stored = path.read_bytes()
    except OSError:
        stored = b""
    if stored[:_DIGEST_BYTES] == seal(stored[_DIGEST_BYTES:]):
        return stored[_DIGEST_BYTES:]
    contents = make()
    try:
        with atomic_write(path) as scratch:
            scratch.write_bytes(seal(contents) + contents)
        for old in sorted(folder.glob("*.network"), key=os.path.getmtime)[:-_KEPT_ENTRIES]:
            old.unlink()
    except OSError as error:
        _log.warning("cannot cache the network, so the next start will be slow too: %s", error)
    return contents
