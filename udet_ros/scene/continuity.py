"""Faults that show only from one frame to the next: a frozen picture, stuck stamps, two cameras."""

import zlib
from typing import NamedTuple

from udet_ros.structures.camera import Frame

_FROZEN_AFTER_NS = 500_000_000
_LIVE_CHANGES = 3
"""A picture that changes this often in a row is live, unlike one that is sent in a loop."""
_SAMPLED_ROW_STEP = 16
_REMEMBERED_FRAMES = 30
"""How long a fault of stamps or of frame ids is taken to last."""


class Continuity(NamedTuple):
    """How a frame follows the one before it."""

    time: int
    """For tracking, in nanoseconds: the stamp or, if stamps are stuck, the arrival."""
    new_view: bool
    """Whether it has another frame id or size, to which tracks cannot carry over."""
    frozen: bool
    """Whether a picture that was live has stopped changing."""
    warning: str
    """Why tracks cannot be as good as they should. Empty if they can."""


class ContinuityCheck:
    """Watches one camera's frames."""

    def __init__(self) -> None:
        self._count = 0
        self._stamp: int | None = None
        self._view: tuple[str, tuple[int, int]] | None = None
        self._stuck_until = self._shared_until = 0
        self._checksum, self._changes, self._changed_at = 0, 0, 0
        self._repeating = False

    def __call__(self, frame: Frame, size: tuple[int, int]) -> Continuity:
        """Take the next frame, whose image has this width and height."""
        self._count += 1
        if frame.stamp in (0, self._stamp):
            self._stuck_until = self._count + _REMEMBERED_FRAMES
        if self._view and self._view[0] != frame.frame_id:
            self._shared_until = self._count + _REMEMBERED_FRAMES
        new_view = self._view != (frame.frame_id, size)
        self._stamp, self._view = frame.stamp, (frame.frame_id, size)

        time, warning = frame.stamp, ""
        if self._count < self._stuck_until and frame.arrival is not None:
            time, warning = frame.arrival, "stamps do not advance, so tracks go by arrival time"
        if self._count < self._shared_until:
            warning = "the frame_id changes, and tracks start again; do two cameras share a topic?"
        return Continuity(time, new_view, self._is_frozen(frame, time), warning)

    def _is_frozen(self, frame: Frame, time: int) -> bool:
        checksum = zlib.crc32(frame.image[::_SAMPLED_ROW_STEP].tobytes())
        if checksum == self._checksum:
            self._repeating = True
            return self._changes >= _LIVE_CHANGES and time - self._changed_at >= _FROZEN_AFTER_NS
        # Short runs of repeats, as from a camera that is read faster than it films, are still live.
        rested = self._repeating and time - self._changed_at >= _FROZEN_AFTER_NS
        self._changes = 0 if rested else self._changes + 1
        self._checksum, self._changed_at, self._repeating = checksum, time, False
        return False
