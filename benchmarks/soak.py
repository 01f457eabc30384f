"""Four cameras at 30 Hz, with poses, scans, bad frames, restarts and time that jumps back."""

import random
import sys
import time
from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np
import psutil
from rclpy.qos import qos_profile_sensor_data
from scipy.spatial.transform import RigidTransform

from benchmarks.rig import FACTORY, Rig, loopback_ros, picture
from benchmarks.timing import Timing, kitti_frames
from udet_ros.messages.common import (
    camera_info_message,
    read_stamp,
    time_message,
    transforms_message,
)
from udet_ros.messages.ranges import cloud_message
from udet_ros.structures.camera import Scan
from udet_ros.structures.transforms import OPTICAL_IN_BODY, Transform

CAMERAS = ("a", "b", "c", "d")
_RATE_HZ = 30
_RESTART_EVERY, _JUMP_EVERY = 20 * _RATE_HZ, 45 * _RATE_HZ  # In frames.
_SCAN_EVERY = 3
_MAX_GROWTH = 0.02


def run(options: Namespace) -> None:
    """Exit with an error if the node dies, grows or loses count."""
    frames, rng = kitti_frames(options.data), random.Random(0)
    good, bad = (
        [picture(frame.image, 0) for frame in frames],
        [picture(frames[0].image, 0) for _ in range(3)],
    )
    bad[0].encoding, bad[1].step, bad[2].height = "unheard_of", 7, 100_000
    assert frames[0].camera
    info = camera_info_message(FACTORY, good[0].header, frames[0].camera)
    scan = next(f.ranges for f in frames if isinstance(f.ranges, Scan))
    points = scan.points @ scan.to_optical[:3, :3].T + scan.to_optical[:3, 3]
    cloud = cloud_message(FACTORY, 0, Scan(points, "optical", np.eye(4)))
    sent: dict[int, float] = {}
    lags: list[tuple[float, float]] = []

    def answer(message: Any) -> None:
        if (published := sent.get(read_stamp(message.header))) is not None:
            lags.append((published, time.monotonic() - published))

    with loopback_ros(), Rig() as rig:
        node = rig.start_node(
            cameras=",".join(CAMERAS), camera_height=1.65, warm_up_sizes="1242x375"
        )
        process, memory = psutil.Process(node.popen.pid), []
        publishers = [rig.publisher(f"{name}/image") for name in CAMERAS]
        infos = [rig.publisher(f"{name}/camera_info", "sensor_msgs/CameraInfo") for name in CAMERAS]
        lidars = [rig.publisher(f"{name}/points", "sensor_msgs/PointCloud2") for name in CAMERAS]
        tf = rig.publisher("/tf", "tf2_msgs/TFMessage")
        for name in CAMERAS:
            rig.listen(f"{name}/uncertain_detections", take=answer)
            for topic in ("tracks", "keep_out", "risk_grid", "heatmap"):
                rig.listen(f"{name}/{topic}", take=lambda _: None)
            rig.until(partial(rig.status, name))
        started, tick = time.monotonic(), 0
        while time.monotonic() - started < 60 * options.minutes and node.popen.poll() is None:
            tick += 1
            rig.spin(max(started + tick / _RATE_HZ - time.monotonic(), 0.002))
            if tick % _RESTART_EVERY == 0:
                number = rng.randrange(len(CAMERAS))
                rig.node.destroy_publisher(publishers[number])
                qos = rng.choice([5, qos_profile_sensor_data])
                publishers[number] = rig.publisher(f"{CAMERAS[number]}/image", qos=qos)
            stamp = 10**9 + tick % _JUMP_EVERY * 10**9 // _RATE_HZ
            sent[stamp] = time.monotonic()
            pose = RigidTransform.from_translation([stamp / 1e8, 0, 1.65]) * OPTICAL_IN_BODY
            tf.publish(transforms_message(FACTORY, stamp, [Transform("odom", "optical", pose)]))
            if tick % _SCAN_EVERY == 0:
                cloud.header.stamp = time_message(FACTORY, stamp)
                for publisher in lidars:
                    publisher.publish(cloud)
            for publisher in publishers:
                message = rng.choice(bad) if rng.random() < 0.01 else good[tick % len(good)]
                message.header.stamp = time_message(FACTORY, stamp)
                publisher.publish(message)
            if tick % _RATE_HZ == 0:
                for publisher in infos:
                    publisher.publish(info)
                memory.append((time.monotonic() - started, process.memory_info().rss / 1e6))
        rig.spin(3)
        faults = [] if node.popen.poll() is None else ["the node died"]
        print(f"each camera sent {tick} frames in {options.minutes:g} minutes")
        for name in CAMERAS:
            status = rig.status(name)
            counts = {key: int(status[key]) for key in ("processed", "dropped", "refused")}
            print(f"{name}: received {status['received']}, {counts}, {status['fixed_frame']}")
            if int(status["received"]) != sum(counts.values()):
                faults.append("counts differ")
    tenths = np.array_split(np.array(lags), 10)
    for title, part in (("first", tenths[0]), ("last", tenths[-1])):
        print(f"lag in the {title} tenth {Timing.of(part[:, 1].tolist())}")
    # Frames in flight come and go, so each figure is the median of half a minute.
    if settled := [size for at, size in memory if at > 60]:
        first, last = np.median(settled[:30]), np.median(settled[-30:])
        print(f"resident memory {first:.1f} MB after a minute, {last:.1f} MB at the end")
        if last > first * (1 + _MAX_GROWTH):
            faults.append("memory grew")
    if faults:
        sys.exit("; ".join(faults))
