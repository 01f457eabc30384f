"""`udet select`."""

import logging
from pathlib import Path

from udet_ros.cli import options as shared
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import atomic_write, refuse_existing

_log = logging.getLogger(__name__)


def register(commands: shared.Commands) -> None:
    """Add the command."""
    parser = shared.add_command(commands, "select", run, "drive.bag --count 50 --out to_label")
    shared.add_source(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="A new folder.")
    parser.add_argument("--count", type=int, default=20, help="Default: %(default)s frames.")
    parser.add_argument(
        "--gap",
        type=float,
        metavar="SECONDS",
        help="The least time between two frames. Default: half of an even spacing.",
    )
    shared.add_detector(parser)


def run(options: shared.Options) -> None:
    """List the most uncertain frames, and save them with draft labels in YOLO's layout."""
    from udet_ros.datasets.yolo import write_example, write_manifest
    from udet_ros.io.frame_source import read_ahead
    from udet_ros.training.selection import acquisition_score, spread_out

    refuse_existing(options.out)
    if options.count < 1:
        raise UdetError("--count must be at least 1")
    source, detector = shared.load_source(options), shared.load_detector(options)
    uncut, stamps, scores = detector.tuned(min_score=0), [], []
    for frame in shared.progress(read_ahead(source.frames()), "score", source.count):
        stamps.append(frame.stamp)
        scores.append(acquisition_score(uncut(frame.image)))
    gap = 0 if options.gap is None and not source.timed else options.gap
    chosen = spread_out(stamps, scores, options.count, gap)
    if not chosen:
        raise UdetError(f"no frame of {options.source} shows anything")
    with atomic_write(options.out, folder=True) as folder:
        write_manifest(folder, detector.model.classes)
        for number, frame in enumerate(shared.progress(source.frames(), "save", source.count)):
            if number in chosen:
                write_example(folder, frame.name, frame.image, detector(frame.image).detections)
                seconds = (frame.stamp - stamps[0]) / 1e9
                print(f"{frame.name}\t{seconds:.1f} s\t{scores[number]:.2f} bits")
    _log.info("wrote %d frames with model-made draft labels to %s", len(chosen), options.out)
    source.errors.check()
