"""The threads that run inference, so that the executor stays free for clocks and services."""

import threading
from collections.abc import Callable

type Job = Callable[[], None]

_MAX_THREADS = 2
"""One frame is in the network while another is decoded or published. More would only queue."""


class WorkerPool:
    """Jobs run first come, first served, so no camera starves another. None runs twice at once."""

    def __init__(self, cameras: int) -> None:
        self._changed = threading.Condition()
        self._waiting: dict[Job, None] = {}  # An ordered set.
        self._running: set[Job] = set()
        self._stopping = False
        self._threads = [
            threading.Thread(target=self._run) for _ in range(min(cameras, _MAX_THREADS))
        ]

    def start(self) -> None:
        """Start the threads."""
        for thread in self._threads:
            thread.start()

    def submit(self, job: Job) -> None:
        """Queue a job, unless it is in the queue already."""
        with self._changed:
            self._waiting[job] = None
            self._changed.notify()

    def stop(self) -> None:
        """Wait for the running jobs, and end the threads."""
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        for thread in self._threads:
            if thread.is_alive():
                thread.join()

    def _run(self) -> None:
        while job := self._next_job():
            job()
            with self._changed:
                self._running.remove(job)
                if job in self._waiting:  # It has had its turn, so it goes to the back.
                    self._waiting[job] = self._waiting.pop(job)

    def _next_job(self) -> Job | None:
        with self._changed:
            while not self._stopping:
                for job in self._waiting:
                    if job not in self._running:
                        del self._waiting[job]
                        self._running.add(job)
                        return job
                self._changed.wait()
            return None
