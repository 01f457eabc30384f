"""The thread that runs inference, so that the executor stays free for clocks and services."""

import threading
from collections.abc import Callable, Sequence


class Worker:
    """Runs its jobs in turn whenever it is woken, so that no camera starves another."""

    def __init__(self) -> None:
        self._woken = threading.Event()
        self._stopping = False
        self._thread: threading.Thread | None = None

    def start(self, jobs: Sequence[Callable[[], None]]) -> None:
        """Start the thread."""
        self._thread = threading.Thread(target=self._run, args=[jobs], name="inference")
        self._thread.start()

    def wake(self) -> None:
        """Ask for another round."""
        self._woken.set()

    def stop(self) -> None:
        """Wait for the job in hand, and end the thread."""
        self._stopping = True
        self._woken.set()
        if self._thread:
            self._thread.join()

    def _run(self, jobs: Sequence[Callable[[], None]]) -> None:
        while not self._stopping:
            self._woken.wait()
            self._woken.clear()
            for job in jobs:
                if self._stopping:
                    return
                job()
