"""`udet kitti2bag`."""

import heapq
import logging
from pathlib import Path

from udet_ros.cli import options as shared

_log = logging.getLogger(__name__)


def register(commands: shared.Commands) -> None:
    """Add the command."""
    parser = shared.add_command(
        commands, "kitti2bag", run, "2011_09_26/2011_09_26_drive_0005_sync drive_0005"
    )
    parser.add_argument("drive", type=Path, metavar="DRIVE", help="A synced raw drive.")
    parser.add_argument("bag", type=Path, metavar="BAG", help="A new folder.")
    shared.add_storage(parser)


def run(options: shared.Options) -> None:
    """Write a KITTI raw drive's cameras as a ROS 2 bag."""
    from udet_ros.io.bag_writer import create_bag, write_drive
    from udet_ros.io.kitti_raw import Drive

    drive = Drive(options.drive)
    sources = [drive.source(number) for number in drive.cameras]
    total = sum(source.count for source in sources)
    frames = heapq.merge(*(source.frames() for source in sources), key=lambda frame: frame.stamp)
    with create_bag(options.bag, options.storage) as bag:
        count = write_drive(bag, shared.progress(frames, "convert", total), drive.transforms)
    _log.info("wrote %d images to %s", count, options.bag)
    for source in sources:
        source.errors.check()
