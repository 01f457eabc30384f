"""What every reader gives: one camera's frames, and the errors met in reading them."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from udet_ros.io.images import read_image
from udet_ros.structures.camera import Frame
from udet_ros.structures.transforms import Transform
from udet_ros.utils.errors import UdetError

_log = logging.getLogger(__name__)

ROS1_SUFFIXES = (".bag", ".active")
_BAG_SUFFIXES = (*ROS1_SUFFIXES, ".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
DEFAULT_FPS = 10.0
FIRST_STAMP = 10**9
"""For frames that have no stamp of their own. To tf2, a stamp of zero means `the latest`."""


def is_bag_file(path: Path) -> bool:
    """Tell a bag's storage file by its name. Hidden files, such as macOS's `._` ones, are not."""
    return path.name.endswith(_BAG_SUFFIXES) and not path.name.startswith(".")


class ReadErrors:
    """What could not be read. Reading goes on, and the command fails at its end."""

    def __init__(self) -> None:
        self._causes: dict[str, None] = {}

    def add(self, cause: object) -> None:
        """Record and log an error. The same text counts once."""
        if str(cause) not in self._causes:
            self._causes[str(cause)] = None
            _log.warning("%s", cause)

    def check(self) -> None:
        """Raise if there was any error."""
        if self._causes:
            more = f" (and {len(self._causes) - 1} more)" if len(self._causes) > 1 else ""
            raise UdetError(f"the output is incomplete: {next(iter(self._causes))}{more}")


@dataclass(frozen=True)
class Source:
    """One camera's frames."""

    frames: Callable[[], Iterator[Frame]]
    """Each call starts again at the first frame."""
    count: int
    """How many frames the source declares."""
    errors: ReadErrors
    transforms: Sequence[Transform] = ()
    """The static transforms that were recorded with the frames."""
    timed: bool = True
    """False for pictures that may be unrelated, whose stamps are made up."""


def read_ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Make each item on another thread, while the one before it is in use."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, items, None)
            yield item


def image_frames(
    paths: Iterable[Path], stamps: Iterable[int], errors: ReadErrors
) -> Iterator[Frame]:
    """Read image files, with their stamps in nanoseconds."""
    for path, stamp in zip(paths, stamps, strict=True):
        try:
            yield Frame(read_image(path), stamp, name=path.stem)
        except UdetError as error:
            errors.add(error)
