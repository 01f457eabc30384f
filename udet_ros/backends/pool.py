"""One compiled network for each input size, which threads take turns to use."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from udet_ros.backends.backend import Backend

_KEPT_SIZES = 20
"""More than a node has cameras, so that no camera evicts another's compiled network."""

_COMPILING = threading.Lock()
"""Tracing a module changes state that all of torch shares."""


class BackendPool:
    """Compiles on first use. Frames of other sizes go on meanwhile."""

    def __init__(self, compile_for: Callable[[tuple[int, int]], Backend]) -> None:
        self._compile_for, self._lock = compile_for, threading.Lock()
        self._backends: dict[tuple[int, int], Backend] = {}
        """By input size, the oldest first."""

    @contextmanager
    def lease(self, size: tuple[int, int]) -> Iterator[Backend]:
        """Give a back end for this width and height. Its buffers are the caller's meanwhile."""
        backend = self._backends.get(size)
        if backend is None:
            with _COMPILING:
                backend = self._backends.get(size) or self._compile_for(size)
                self._backends[size] = backend
                for oldest in list(self._backends)[:-_KEPT_SIZES]:
                    del self._backends[oldest]
        with self._lock:
            yield backend
