"""`udet detect`."""

import logging
import time
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from udet_ros.cli import options as shared
from udet_ros.settings import CameraSettings
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import atomic_write, refuse_existing

if TYPE_CHECKING:
    from udet_ros.pipeline import Scene

_log = logging.getLogger(__name__)

_EXTRAS = {
    "kitti": "Also write kitti/NAME.txt, KITTI's result files.",
    "pictures": "Also write pictures/NAME.jpg.",
    "video": "Also write video.mp4.",
    "bag": "Also write bag/, a ROS 2 bag of the node's topics.",
}


def register(commands: shared.Commands) -> None:
    """Add the command."""
    parser = shared.add_command(
        commands,
        "detect",
        run,
        "street.mp4 --out results --video",
        "training/image_2 --calib training/calib --out results --kitti --min-score 0",
        "drive.bag --topic /front/image_raw --out results --bag",
    )
    shared.add_source(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="A new folder.")
    for name, text in _EXTRAS.items():
        parser.add_argument(f"--{name}", action="store_true", help=text)
    shared.add_storage(parser)
    shared.add_detector(parser)
    shared.add_fields(parser, CameraSettings)


def run(options: shared.Options) -> None:
    """Detect objects in stored frames, without ROS, and write DIR/detections.jsonl."""
    from udet_ros.io.frame_source import read_ahead
    from udet_ros.io.results import result_writer
    from udet_ros.pipeline import Pipeline
    from udet_ros.scene.tracking import KalmanTracker, NullTracker

    refuse_existing(options.out)
    camera = CameraSettings.checked(shared.given_fields(options, CameraSettings), "options")
    source, detector = (
        shared.load_source(options, camera.fixed_frame),
        shared.load_detector(options),
    )
    tracker = KalmanTracker() if source.timed else NullTracker()
    pipeline = Pipeline(detector, camera, tracker=tracker)
    extras = [name for name in _EXTRAS if getattr(options, name)]
    frames, found, started = 0, 0, time.monotonic()
    remarked: set[str] = set()
    with (
        atomic_write(options.out, folder=True) as folder,
        result_writer(
            folder, extras, source.transforms, detector.min_score, options.storage
        ) as write,
    ):
        # Reading, detecting and the rest each have a thread, since only detecting uses two cores.
        detected = ((frame, detector(frame.image)) for frame in read_ahead(source.frames()))
        # The first frame may compile, which Ctrl-C can interrupt only on this thread.
        results = chain(islice(detected, 1), read_ahead(detected))
        for frame, result in shared.progress(results, "detect", source.count):
            scene = pipeline.build_scene(frame, result)
            if frame.camera and scene.localization_error:
                source.errors.add(f"no positions in metres: {scene.localization_error}")
            for remark in sorted(_remarks(scene, with_grid=options.bag) - remarked):
                _log.warning("from frame %s: %s", frame.name, remark)
                remarked.add(remark)
            write(scene)
            frames, found = frames + 1, found + len(scene.result.detections)
        if not frames:
            raise UdetError(f"no frame of {options.source} could be read")
    seconds = time.monotonic() - started
    _log.info("%d detections in %d frames (%.1f s): %s", found, frames, seconds, options.out)
    source.errors.check()


def _remarks(scene: "Scene", *, with_grid: bool) -> set[str]:
    """Return what the node would say of a frame in its diagnostics."""
    from udet_ros.messages.outputs import missing_outputs

    causes, remarks = missing_outputs(scene), set(scene.warnings)
    if scene.frame.camera is None:  # A calibration that does not fit is an error.
        remarks.add(f"no positions in metres: {causes['positions']}; see --calib")
    elif with_grid and "risk_grid" in causes:
        remarks.add(f"no risk_grid: {causes['risk_grid']}")
    if scene.continuity.frozen:
        remarks.add("the picture has frozen")
    return remarks
