"""The thread that processes a camera's frames, so that the executor stays free for services."""

import threading
from collections.abc import Callable


class Worker:
    """Runs one job whenever it is woken. Wakings during a run add up to one more run."""

    def __init__(self, job: Callable[[], None]) -> None:
        self._job, self._woken, self._stopping = job, threading.Event(), False
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def wake(self) -> None:
        """Have the job run soon."""
        self._woken.set()

    def stop(self) -> None:
        """Wait for a running job, and end the thread."""
        self._stopping = True
        self._woken.set()
        self._thread.join()

    def _run(self) -> None:
        while self._woken.wait():
            self._woken.clear()
            if self._stopping:
                return
            self._job()
