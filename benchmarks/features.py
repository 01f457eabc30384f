"""Each feature through each interface, on a usual input and on one ten times as large."""

import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from benchmarks.inputs import crowd
from benchmarks.rig import FACTORY, Rig, loopback_ros, picture
from benchmarks.timing import DRIVE, Timing, race
from udet_ros import Detector
from udet_ros.io.bag_writer import create_bag, write_drive
from udet_ros.io.sources import open_source
from udet_ros.messages.common import camera_info_message, read_stamp, time_message
from udet_ros.messages.ranges import cloud_message
from udet_ros.pipeline import Pipeline
from udet_ros.structures.camera import Frame, Scan
from udet_ros.visualization.overlay import draw_overlay

_FRAMES = 40
_PERIOD_NS = 10**8
_FEW_LABELLED = 60

type Case = tuple[str, Frame, str, str]
"""A title, a frame, the model, and the node's topic that shows the feature."""


def run(options: Namespace) -> None:
    """Print the milliseconds of a whole frame, and then the seconds of two commands."""
    print(f"{'':<28}{'Python':>8}{'detect':>8}{'ROS':>8}")
    with loopback_ros():
        for case in _cases(options.data, options.onnx):
            times = (interface(*case[1:]) for interface in (_python, _command_line, _ros))
            print(f"{case[0]:<28}", *(f"{time:7.0f}" for time in times), flush=True)
    _labelled_commands(options.data / "kitti")


def _cases(data: Path, onnx: Path | None) -> list[Case]:
    real = next(open_source(data / DRIVE).frames())
    assert real.camera
    plain = replace(real, ranges=None, pose=None)
    large = replace(plain, image=cv2.resize(real.image, None, fx=3.2, fy=3.2), camera=None)

    def with_points(points: int) -> Frame:
        cloud = np.random.default_rng(0).uniform((-40, -2, -40), (40, 2, 40), (points, 3))
        return replace(plain, ranges=Scan(cloud.astype(np.float32), plain.frame_id, np.eye(4)))

    cases = [
        ("tracks, 20 vans", replace(plain, image=crowd(data, 7, 3)), "default", "keep_out"),
        ("tracks, 200 vans", replace(plain, image=crowd(data, 25, 8)), "default", "keep_out"),
        ("lidar, 120,000 points", with_points(120_000), "default", "keep_out"),
        ("lidar, 1,200,000 points", with_points(1_200_000), "default", "keep_out"),
        ("overlay, 1242x375", replace(plain, camera=None), "default", "overlay"),
        ("overlay, 3974x1200", large, "default", "overlay"),
    ]
    if onnx:
        cases.append(("ONNX, 1242x375", replace(plain, camera=None), str(onnx), "detections"))
        cases.append(("ONNX, 3974x1200", large, str(onnx), "detections"))
    return cases


def _python(frame: Frame, model: str, topic: str) -> float:
    pipeline, stamps = Pipeline(Detector.load(model)), count(_PERIOD_NS, _PERIOD_NS)

    def step(_: object) -> None:
        scene = pipeline(replace(frame, stamp=next(stamps)))
        if topic == "overlay":
            draw_overlay(frame.image, scene.result)
        elif topic == "keep_out":
            scene.situation.keep_out()

    return race({"": step}, [None], rounds=4)[""].median


def _command_line(frame: Frame, model: str, topic: str) -> float:
    """Return the time of each further frame of a bag, which leaves out start-up."""
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        for frames in (1, 1 + _FRAMES):
            bag = Path(folder) / str(frames)
            with create_bag(bag) as writer:
                copies = [
                    replace(frame, stamp=(n + 1) * _PERIOD_NS, name=str(n)) for n in range(frames)
                ]
                write_drive(writer, copies, [])
            extras = ["--pictures"] if topic == "overlay" else []
            seconds.append(_udet("detect", bag, "--model", model, "--out", f"{bag}.out", *extras))
    return 1000 * (seconds[1] - seconds[0]) / _FRAMES


def _ros(frame: Frame, model: str, topic: str) -> float:
    """Return the median time from publishing an image to its answer, one image at a time."""
    with Rig() as rig:
        rig.start_node(model=model, camera_height=1.65, stale_after=60)
        rig.listen(topic)
        camera, info = rig.publisher(), rig.publisher("camera_info", "sensor_msgs/CameraInfo")
        lidar = rig.publisher("points", "sensor_msgs/PointCloud2")
        image = picture(frame.image, 0, frame.frame_id)
        cloud = cloud_message(FACTORY, 0, frame.ranges) if isinstance(frame.ranges, Scan) else None

        def send(stamp: int) -> float:
            image.header.stamp = time_message(FACTORY, stamp)
            if frame.camera:
                info.publish(camera_info_message(FACTORY, image.header, frame.camera))
            if cloud:
                cloud.header.stamp = image.header.stamp
                lidar.publish(cloud)
            rig.spin(0.05)
            sent = time.perf_counter()
            camera.publish(image)
            return sent

        def is_answered(stamp: int) -> bool:
            return any(read_stamp(message.header) == stamp for message in rig.heard[topic][-1:])

        stamps, delays = count(_PERIOD_NS, _PERIOD_NS), []
        rig.until(lambda: rig.heard[topic], every=lambda: send(next(stamps)))
        rig.spin(1)
        for _ in range(_FRAMES):
            sent = send(stamp := next(stamps))
            rig.until(partial(is_answered, stamp))
            delays.append(time.perf_counter() - sent)
        return Timing.of(delays).median


def _labelled_commands(kitti: Path) -> None:
    """Time `calibrate` and `evaluate` on few frames, and on all that were not trained on."""
    held_out = [(kitti / f"ImageSets/{split}.txt").read_text() for split in ("calib", "val")]
    names = " ".join(held_out).split()
    for chosen in (names[:: len(names) // _FEW_LABELLED], names):
        with tempfile.TemporaryDirectory() as name:
            root = Path(name)
            (root / "ImageSets").mkdir()
            (root / "training").symlink_to((kitti / "training").resolve())
            (root / "ImageSets/calib.txt").write_text("\n".join(chosen))
            data = "--data", root, "--split", "calib"
            calibrating = _udet("calibrate", *data, "--out", root / "model.safetensors")
            evaluating = _udet("evaluate", *data, "--quick", "--out", root / "report")
        print(f"{len(chosen)} frames: calibrate {calibrating:.0f} s, evaluate {evaluating:.0f} s")


def _udet(*arguments: object) -> float:
    """Run a command. Return how many seconds it took."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "udet_ros", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started
