"""Video files."""

from collections.abc import Iterator
from pathlib import Path

import cv2

from udet_ros.io.frame_source import DEFAULT_FPS, FIRST_STAMP, ReadErrors, Source
from udet_ros.structures.camera import Frame
from udet_ros.utils.arrays import Image, check_size
from udet_ros.utils.errors import UdetError

_MAX_SHORTFALL_S = 0.5
"""A container's frame count is an estimate, which may be this much too long."""
_MATROSKA_START, _MATROSKA_SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"


def open_video(path: Path) -> Source:
    """Open any video that FFmpeg reads. Frames are named by their number."""

    def capture() -> cv2.VideoCapture:
        # An absolute path cannot be taken for a URL.
        return cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG)

    probe, errors = capture(), ReadErrors()
    size = int(probe.get(cv2.CAP_PROP_FRAME_WIDTH)), int(probe.get(cv2.CAP_PROP_FRAME_HEIGHT))
    if probe.isOpened():
        check_size(*size)
    # FFmpeg opens a .txt file as a video of its text.
    if path.suffix.lower() == ".txt" or not probe.grab():
        raise UdetError(f"{path} is not an image, a bag, or a video that can be read")
    count = max(int(probe.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
    fps = probe.get(cv2.CAP_PROP_FPS) or DEFAULT_FPS

    def frames() -> Iterator[Frame]:
        video, number, seconds = capture(), 0, -1 / fps
        while True:
            success, image = video.read()
            if not success:
                break
            stated = video.get(cv2.CAP_PROP_POS_MSEC) / 1000
            seconds = stated if stated > seconds else seconds + 1 / fps
            yield Frame(image, FIRST_STAMP + round(seconds * 1e9), name=f"{number:06d}")
            number += 1
        # With a variable frame rate, either the frames or the time may fall short, but not both.
        missing = min(count - number, count - seconds * fps)
        if missing > _MAX_SHORTFALL_S * fps + 1 and not _is_whole_matroska(path):
            errors.add(f"{path} is cut off after {number} of {count} frames")

    return Source(frames, count, errors)


def _is_whole_matroska(path: Path) -> bool:
    """Tell whether an MKV or WebM file is as long as it declares.

    It has no frame count, only a duration, which is the sound's if that outlasts the pictures.
    """
    with path.open("rb") as file:
        head = file.read(256)
    segment = head.partition(_MATROSKA_SEGMENT)[2]
    if not (head.startswith(_MATROSKA_START) and segment):
        return False
    # The length takes a byte for each leading zero bit, and one more. Its first 1 is a marker.
    width = 9 - segment[0].bit_length()
    length = int.from_bytes(segment[:width]) & ((1 << 7 * width) - 1)
    return path.stat().st_size >= len(head) - len(segment) + width + length


class VideoWriter:
    """Writes an MP4 at the size of its first picture and the pace of its first two stamps."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._first: tuple[Image, int] | None = None
        self._writer: cv2.VideoWriter | None = None
        self._size, self._count = (0, 0), 0

    def write(self, picture: Image, stamp: int) -> None:
        """Add an H x W x 3 BGR picture, taken at `stamp` nanoseconds."""
        if self._first is None:
            self._first = picture, stamp
            return
        if self._writer is None:
            fps = 1e9 / max(stamp - self._first[1], 1)
            self._open(self._first[0], round(fps) if 1 <= fps <= 240 else DEFAULT_FPS)
        self._add(picture)

    def close(self) -> None:
        """Finish the file. With no picture there is none."""
        if self._first and self._writer is None:
            self._open(self._first[0], DEFAULT_FPS)
        if self._writer:
            self._writer.release()
            # OpenCV does not report a failed write.
            if open_video(self._path).count != self._count:
                raise UdetError(f"{self._path} was not written whole; is the disk full?")

    def _open(self, picture: Image, fps: float) -> None:
        height, width = (side + side % 2 for side in picture.shape[:2])  # Codecs need even sides.
        self._size = width, height
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        self._writer = cv2.VideoWriter(str(self._path.resolve()), codec, fps, self._size)
        if not self._writer.isOpened():
            raise UdetError(f"cannot write a {width}x{height} video to {self._path}")
        self._add(picture)

    def _add(self, picture: Image) -> None:
        assert self._writer
        self._writer.write(cv2.resize(picture, self._size))
        self._count += 1
