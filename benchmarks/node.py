"""The node, between processes, with the shipped DDS profile confined to loopback."""

import os
import tempfile
import time
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import psutil

from benchmarks.rig import FACTORY, Rig, loopback_ros, picture
from benchmarks.timing import Timing, kitti_frames
from udet_ros import Detector
from udet_ros.messages.common import camera_info_message, read_stamp, time_message
from udet_ros.structures.camera import Frame

_PERIOD_S = 0.1
_FRAMES = 150


def run(options: Namespace) -> None:
    """Measure one camera, and then four."""
    frames, detector = kitti_frames(options.data), Detector.load()
    seconds = []
    for number in range(60):  # At the camera's pace, as the node runs, with cold caches.
        time.sleep(_PERIOD_S)
        started = time.perf_counter()
        detector(frames[number % len(frames)].image)
        seconds.append(time.perf_counter() - started)
    print(f"{'detector alone, at 10 Hz':<28}{Timing.of(seconds[1:])}")
    with loopback_ros():
        with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, XDG_CACHE_HOME=cache):
            print(f"start to first detection, empty cache: {_start_up(frames[0])[0]:.1f} s")
        print(
            "start to first detection {:.1f} s; idle load {:.1%} of a core".format(
                *_start_up(frames[0])
            )
        )
        for names in ([""], ["a/", "b/", "c/", "d/"]):
            _stream(frames, names)


def _start_up(frame: Frame) -> tuple[float, float]:
    with Rig() as rig:
        camera, _ = rig.publisher(), rig.listen("detections")
        started, process = time.monotonic(), psutil.Process(rig.start_node().popen.pid)
        rig.until(
            lambda: rig.heard["detections"],
            every=lambda: camera.publish(picture(frame.image, time.time_ns())),
        )
        seconds = time.monotonic() - started
        rig.spin(2)
        process.cpu_percent()
        rig.spin(6)
        return seconds, process.cpu_percent() / 100


def _stream(frames: Sequence[Frame], names: Sequence[str]) -> None:
    delays: list[float] = []

    def answer(message: Any) -> None:
        delays.append((time.time_ns() - read_stamp(message.header)) / 1e9)

    with Rig() as rig:
        several = {"cameras": ",".join(name[:-1] for name in names)} if names[0] else {}
        node = rig.start_node(camera_height=1.65, warm_up_sizes="1242x375", **several)
        process = psutil.Process(node.popen.pid)
        cameras = [rig.publisher(f"{name}image") for name in names]
        infos = [rig.publisher(f"{name}camera_info", "sensor_msgs/CameraInfo") for name in names]
        for name in names:
            rig.listen(f"{name}detections", take=answer)
        for publisher in (*cameras, *infos):
            rig.until(partial(type(publisher).get_subscription_count, publisher))
        rig.spin(1)
        messages = [picture(frame.image, 0) for frame in frames]
        assert frames[0].camera
        for info in infos:
            info.publish(camera_info_message(FACTORY, messages[0].header, frames[0].camera))
        started = time.monotonic()
        for number in range(_FRAMES):
            rig.spin(started + (number + 1) * _PERIOD_S - time.monotonic())
            for camera in cameras:
                message = messages[number % len(messages)]
                message.header.stamp = time_message(FACTORY, time.time_ns())
                camera.publish(message)
        rig.spin(1)
        title, memory = f"{len(names)} x 10 Hz, image to boxes", process.memory_info().rss / 1e6
        answered = f"{len(delays)} of {_FRAMES * len(names)} answered"
        print(f"{title:<28}{Timing.of(delays)}  {answered}, {memory:.0f} MB resident")
