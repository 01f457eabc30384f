import subprocess
import sys

import cv2
import numpy as np
import pytest
from cv_bridge import CvBridge
from onnx_support import end_to_end
from rclpy.qos import qos_profile_sensor_data
from rclpy.serialization import deserialize_message
from ros_support import OWN, QUICK, answer, assert_clean_exit, stamps
from scipy.spatial.transform import RigidTransform
from support import blotches, pinhole, udet

from benchmarks.rig import FACTORY, picture
from udet_ros.io.bag_reader import Bag
from udet_ros.io.frame_source import ReadErrors
from udet_ros.messages.common import (
    camera_info_message,
    read_stamp,
    read_transforms,
    time_message,
    transforms_message,
)
from udet_ros.messages.outputs import OUTPUTS
from udet_ros.messages.ranges import cloud_message
from udet_ros.messages.stored import typestore
from udet_ros.ros.topics import latched
from udet_ros.structures.camera import CameraInfo, Scan
from udet_ros.structures.transforms import OPTICAL_IN_BODY, Transform


def info(camera):
    return camera_info_message(FACTORY, FACTORY("std_msgs/Header"), camera)


def assert_same(a, b):
    """To rounding: the mounting has been through a quaternion once more on its way to the node."""
    if hasattr(a, "get_fields_and_field_types"):
        for name in a.get_fields_and_field_types():
            assert_same(getattr(a, name), getattr(b, name))
    elif isinstance(a, list):
        for pair in zip(a, b, strict=True):
            assert_same(*pair)
    elif isinstance(a, float | np.ndarray):
        np.testing.assert_allclose(a, b, rtol=1e-6, atol=1e-6)
    else:
        assert a == b


def test_a_frame_gives_the_librarys_result_under_its_own_header(rig, street, detector):
    node, camera = rig.start_node("-r", "image:=front/raw", **QUICK), rig.publisher("front/raw")
    topics = (OWN, "detections", "heatmap", "overlay")
    for topic in topics:
        rig.listen(topic)
    own, flat, heatmap, overlay = messages = [answer(rig, camera, street, name) for name in topics]
    for message in messages:
        for part in (message, *getattr(message, "detections", ())):
            assert (part.header.frame_id, part.header.stamp) == ("optical", message.header.stamp)

    result = detector(street)
    assert (own.image_width, own.method, own.calibrated) == (640, "fused", True)
    assert [found.results[0].hypothesis.class_id for found in flat.detections] == result.labels
    np.testing.assert_allclose(
        [found.box_covariance for found in own.detections],
        result.detections.box_covariances.reshape(-1, 16),
    )
    assert np.array_equal(CvBridge().imgmsg_to_cv2(heatmap), result.heatmap)
    assert CvBridge().imgmsg_to_cv2(overlay).shape == street.shape

    rig.listen("label_info", "vision_msgs/LabelInfo", latched())
    rig.until(lambda: rig.heard["label_info"])
    assert [entry.class_name for entry in rig.heard["label_info"][0].class_map] == own.class_names
    assert answer(rig, camera, cv2.resize(street, (1920, 816))).image_width == 1920
    assert_clean_exit(node)


def test_metric_output_comes_with_a_usable_camera_info_and_says_why_not(rig, street):
    optics = rig.publisher("camera_info", "sensor_msgs/CameraInfo", latched())
    optics.publish(info(CameraInfo((0, 0), (0,) * 12)))  # Once, before the node starts.
    rig.start_node(**QUICK)
    camera, _, _ = rig.publisher(), rig.listen(OWN), rig.listen("risk_grid")

    def until_diagnostics_say(text):
        rig.until(
            lambda: text in rig.status()["positions"], every=lambda: answer(rig, camera, street)
        )
        return answer(rig, camera, street).detections[0]

    assert not until_diagnostics_say("focal length is zero").position_valid
    optics.publish(info(pinhole((800, 600))))
    assert not until_diagnostics_say("is for 800x600 images").position_valid
    optics.publish(info(pinhole((640, 272), 500)))
    car = until_diagnostics_say("ok")
    assert car.position_valid
    assert 1 < car.position.z < 60
    assert "camera_height" in rig.status()["risk_grid"]

    pose = RigidTransform.from_translation([0, 0, 1.4]) * OPTICAL_IN_BODY
    mounting = transforms_message(FACTORY, 0, [Transform("base_footprint", "mounted", pose)])
    rig.publisher("/tf_static", "tf2_msgs/TFMessage", latched()).publish(mounting)
    links = {}

    def take_links(message):
        links.update({link.child: link.pose for link in read_transforms(message)})

    rig.listen("/tf_static", "tf2_msgs/TFMessage", latched(9), take_links)
    grid = answer(rig, camera, street, "risk_grid", frame_id="mounted")
    assert (min(grid.data), 0 in grid.data, max(grid.data) > 10) == (-1, False, True)
    rig.until(lambda: grid.header.frame_id in links)
    np.testing.assert_allclose(
        (pose * links[grid.header.frame_id]).as_matrix(), np.eye(4), atol=1e-9
    )

    rig.listen("markers")
    rig.until(lambda: max(rig.heard["risk_grid"][-1].data) == -1)  # The camera is now stale.
    rig.until(lambda: rig.heard["markers"] and len(rig.heard["markers"][-1].markers) == 1)


def test_a_played_bag_gives_what_detect_writes(rig, drive, tmp_path):
    assert udet("kitti2bag", drive, tmp_path / "bag") == 0
    assert udet("detect", tmp_path / "bag", "--out", tmp_path / "out", "--bag", "--device=cpu") == 0
    rig.start_node(warm_up_sizes="1242x375", device="cpu", use_sim_time=True)
    listeners = [rig.listen(topic) for topic in OUTPUTS]
    rig.until(
        lambda: rig.status() and all(rig.node.count_publishers(s.topic_name) for s in listeners)
    )
    player = rig.start("-m", "udet_ros", "play", tmp_path / "bag", "--clock", "--rate=0.25")
    rig.until(lambda: len(rig.heard["overlay"]) == 12)
    for topic in OUTPUTS:
        stored = Bag(tmp_path / "out/bag", ReadErrors()).messages([f"/{topic}"])
        for live, (record, _) in zip(rig.heard[topic][:12], stored, strict=True):
            assert_same(live, deserialize_message(record.data, type(live)))
    rig.until(lambda: rig.status()["state"] == "stale")  # Though the clock has stopped.
    assert (player.popen.wait(), "published 12 frames" in player.log) == (0, True)


@pytest.mark.parametrize("sim_time", [False, True])
def test_a_looping_source_gets_new_tracks(rig, drive, sim_time):
    rig.listen(OWN)
    rig.start_node(warm_up_sizes="1242x375", use_sim_time=sim_time, image_transport="compressed")
    player = rig.start("-m", "udet_ros", "play", drive, "--loop", "--compressed", "--clock")

    def jumps():
        return np.flatnonzero(np.diff([read_stamp(m.header) for m in rig.heard[OWN]]) < 0)

    rig.until(lambda: len(jumps()) == 2)
    ids = [{found.track_id for found in message.detections} - {0} for message in rig.heard[OWN]]
    last = jumps()[1]
    assert ids[last] & ids[last - 1]
    assert min(ids[last + 1]) > max(ids[last])
    assert_clean_exit(player)


def test_a_played_drive_gives_tracks_in_odom_ranged_by_lidar(rig, data):
    rig.start_node(warm_up_sizes="1242x375", use_sim_time=True)
    rig.listen("tracks"), rig.listen("keep_out")
    drive = data / "kitti_raw/2011_09_26/2011_09_26_drive_0005_sync"
    player = rig.start("-m", "udet_ros", "play", drive, "--clock", "--rate=0.5")

    def van_is_moving():
        return any(
            t.moving_probability > 0.9 and t.age > 2 for m in rig.heard["tracks"] for t in m.tracks
        )

    rig.until(lambda: van_is_moving() and rig.status()["ranges"].startswith("lidar for"))
    last = rig.heard["tracks"][-1]
    assert (last.header.frame_id, last.fixed, rig.status()["fixed_frame"]) == ("odom", True, "odom")
    assert rig.heard["keep_out"][-1].header.frame_id == "odom"
    player.stop()
    rig.until(
        lambda: rig.heard["tracks"][-1].state == "stale" and not rig.heard["tracks"][-1].tracks
    )
    rig.until(lambda: set(rig.heard["keep_out"][-1].data) == {-1})


def test_a_mounting_and_a_fast_pose_on_tf_and_a_scan_on_another_clock(rig, street):
    rig.publisher("camera_info", "sensor_msgs/CameraInfo", latched()).publish(
        info(pinhole((640, 272), 500))
    )
    rig.start_node(**QUICK)
    camera, tf, _ = (
        rig.publisher(),
        rig.publisher("/tf", "tf2_msgs/TFMessage", 100),
        rig.listen("tracks"),
    )
    lidar = rig.publisher("points", "sensor_msgs/PointCloud2", qos_profile_sensor_data)
    mounting = RigidTransform.from_translation([0, 0, 1.4]) * OPTICAL_IN_BODY

    def step():
        """The vehicle drives along x at 2 m/s. Its last pose trails the image by 35 ms."""
        stamp = next(stamps)
        tf.publish(
            transforms_message(FACTORY, stamp, [Transform("r/base_footprint", "r/cam", mounting)])
        )
        for at in range(stamp - 100_000_000, stamp - 34_000_000, 5_000_000):
            moved = RigidTransform.from_translation([2e-9 * at, 0, 0])
            tf.publish(
                transforms_message(FACTORY, at, [Transform("r/odom", "r/base_footprint", moved)])
            )
        lidar.publish(cloud_message(FACTORY, 5, Scan(np.ones((9, 3)), "r/cam", np.eye(4))))
        camera.publish(picture(street, stamp, frame_id="r/cam"))

    rig.until(
        lambda: (
            "no scan or depth image is within" in rig.status()["message"]
            and (rig.status()["risk_grid"], rig.status()["fixed_frame"]) == ("ok", "r/odom")
        ),
        every=step,
    )
    last = [message for message in rig.heard["tracks"] if message.fixed][-1]
    place = last.camera.position
    assert (place.x, place.z) == pytest.approx((2e-9 * read_stamp(last.header), 1.4))


def test_the_node_follows_simulated_time_forward_and_back(rig):
    rig.start_node(use_sim_time=True, **QUICK)
    clock = rig.publisher("/clock", "rosgraph_msgs/Clock")
    rig.listen("/diagnostics", "diagnostic_msgs/DiagnosticArray")
    for stamp in (500 * 10**9, 7 * 10**9):
        tick = FACTORY("rosgraph_msgs/Clock", clock=time_message(FACTORY, stamp))
        rig.until(
            lambda stamp=stamp: stamp in [read_stamp(m.header) for m in rig.heard["/diagnostics"]],
            every=lambda tick=tick: clock.publish(tick),
        )


def test_bags_declare_the_types_that_are_on_the_wire(rig):
    for topic, output in OUTPUTS.items():
        (end,) = rig.node.get_publishers_info_by_topic(rig.publisher(topic, output.type).topic_name)
        assert str(end.topic_type_hash) == typestore().hash_rihs01(end.topic_type)


def test_a_planner_imports_the_messages_without_torch():
    code = "import sys, udet_ros.msg; print('torch' in sys.modules, 'cv2' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"False"] * 2


def test_the_example_slows_for_objects_and_stops_when_blind_or_silent(rig, street, pytestconfig):
    rig.start_node(**QUICK)
    rig.start(pytestconfig.rootpath / "examples/speed_limit.py")
    camera, limits = rig.publisher(), rig.heard["speed_limit"]
    rig.listen("speed_limit", "std_msgs/Float32")
    sent = iter(range(1, 10**6))

    def settles(image, wanted):
        limits.clear()
        rig.until(
            lambda: len(limits) > 5 and all(wanted(limit.data) for limit in limits[-5:]),
            every=lambda: image is None or camera.publish(picture(image, next(sent))),
        )
        return limits[-1].data

    stripes = np.broadcast_to(
        np.arange(272, dtype=np.uint8)[:, None, None] // 34 % 2 * 99, street.shape
    )
    clear = settles(stripes, lambda limit: limit > 5)
    assert settles(street, lambda limit: 0 < limit < clear - 1)
    assert settles(np.zeros_like(street), lambda limit: limit == 0) == 0
    settles(stripes, lambda limit: limit > 5)
    assert settles(None, lambda limit: limit == 0) == 0


def test_an_onnx_detector_runs_in_the_node_and_says_what_it_lacks(rig, tmp_path):
    node = rig.start_node(**QUICK | {"model": str(end_to_end(tmp_path / "a.onnx"))})
    camera = rig.publisher("image")
    rig.listen(OWN)
    image = blotches(256, 128)
    image[48:80, 112:144] = 0, 0, 255
    message = answer(rig, camera, image, OWN)
    assert (message.method, message.calibrated) == ("size_and_score", False)
    assert [(found.label, list(found.box)) for found in message.detections] == [
        ("car", [64, 16, 160, 80])
    ]
    rig.until(lambda: rig.status().get("heatmap") == "absent: one box an object")
    assert_clean_exit(node)
