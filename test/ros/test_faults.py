import signal
from pathlib import Path

import cv2
import numpy as np
from rclpy.qos import ReliabilityPolicy, qos_profile_sensor_data
from ros_support import OWN, QUICK, answer, stamps

from benchmarks.rig import FACTORY, picture
from udet_ros.messages.common import read_stamp
from udet_ros.messages.images import jpeg_message


def counts(rig, camera="camera"):
    return [
        int(rig.status(camera)[name] or 0)
        for name in ("received", "processed", "dropped", "refused")
    ]


def test_the_node_takes_on_each_cameras_qos(rig, street):
    rig.start_node(**QUICK)
    rig.listen(OWN)
    rig.until(rig.status)
    for qos, wanted in ((qos_profile_sensor_data, "BEST_EFFORT"), (5, "RELIABLE")) * 2:
        camera = rig.publisher(qos=qos)
        answer(rig, camera, street)

        def reliabilities(topic=camera.topic_name):
            return [
                end.qos_profile.reliability
                for end in rig.node.get_subscriptions_info_by_topic(topic)
            ]

        rig.until(lambda wanted=wanted: reliabilities() == [ReliabilityPolicy[wanted]])
        assert answer(rig, camera, street).detections
        rig.node.destroy_publisher(camera)


def test_a_wrong_topic_is_named_beside_those_that_exist(rig):
    rig.publisher("cam0")
    node = rig.start_node("-r", "image:=cam1", **QUICK)
    rig.until(lambda: rig.status()["state"] == "no input")
    for text in (rig.status()["message"], node.log):
        assert f"no image has arrived on {rig.namespace}/cam1" in text
        assert f"{rig.namespace}/cam0" in text
    assert "overlay" not in rig.status()["message"]


def test_a_frozen_or_stopped_camera_is_stale_and_gets_no_answers(rig, street):
    rig.start_node(**QUICK)
    camera, _ = rig.publisher(), rig.listen(OWN)
    answer(rig, camera, street)
    frozen = picture(street, next(stamps))
    rig.until(
        lambda: "repeats one frame" in rig.status()["message"], every=lambda: camera.publish(frozen)
    )
    rig.until(lambda: "has stopped" in rig.status()["message"])
    assert rig.status()["level"] == 3
    assert [message.header for message in rig.heard[OWN]].count(frozen.header) == 1
    camera.publish(
        picture(street[::-1], read_stamp(frozen.header))
    )  # A driver that sets no stamps.
    rig.until(lambda: [message.header for message in rig.heard[OWN]].count(frozen.header) == 2)


def test_a_picture_that_freezes_is_stale_though_still_answered(rig, street):
    rig.start_node(**QUICK)
    camera, _ = rig.publisher(), rig.listen(OWN)
    for shift in range(5):
        answer(rig, camera, np.roll(street, shift, axis=1))
    rig.until(
        lambda: "has frozen" in rig.status()["message"], every=lambda: answer(rig, camera, street)
    )
    assert (rig.status()["level"], rig.heard[OWN][-1].state) == (3, "degraded")


def test_stuck_stamps_are_tracked_by_arrival_and_named(rig, street):
    rig.start_node(**QUICK)
    camera, _ = rig.publisher(), rig.listen(OWN)
    rig.until(
        lambda: "stamps do not advance" in rig.status()["message"] and len(rig.heard[OWN]) > 9,
        every=lambda: camera.publish(picture(np.roll(street, next(stamps) % 3, axis=1), 0)),
    )
    assert len({message.detections[0].track_id for message in rig.heard[OWN][-3:]} - {0}) == 1


def test_a_compressed_topic_of_any_name(rig, street):
    rig.start_node("-r", "image:=front_jpeg", image_transport="compressed", **QUICK)
    camera, _ = rig.publisher("front_jpeg", "sensor_msgs/CompressedImage"), rig.listen(OWN)
    assert answer(rig, camera, jpeg_message(FACTORY, FACTORY("std_msgs/Header"), street)).detections
    rig.until(lambda: rig.status()["topic"].endswith("/front_jpeg"))


def test_the_newest_frame_wins_and_every_frame_is_counted(rig, street):
    rig.start_node(**QUICK)
    camera, _ = rig.publisher(), rig.listen(OWN)
    answer(rig, camera, street)
    for _ in range(100):
        camera.publish(picture(street, last := next(stamps)))
        rig.spin(0.002)
    rig.until(
        lambda: read_stamp(rig.heard[OWN][-1].header) == last and rig.status()["state"] == "stale"
    )
    received, processed, dropped, refused = counts(rig)
    assert (received, refused) == (processed + dropped, 0)
    assert dropped > 0
    assert {"latency_p99_ms", "input_rate_hz", "output_rate_hz", "backend", "model"} <= set(
        rig.status()
    )


def test_bad_frames_are_refused_by_name_and_the_next_good_one_works(rig, street):
    node = rig.start_node(**QUICK)
    camera, _ = rig.publisher(), rig.listen(OWN)
    answer(rig, camera, street)
    faults = {
        "step is 9": {"step": 9},
        "depth image": {"encoding": "32FC1"},
        "the limit is": {"height": 10**6},
    }
    for cause, change in faults.items():

        def publish(change=change):
            bad = picture(street, next(stamps), frame_id="bad")
            for name, value in change.items():
                setattr(bad, name, value)
            camera.publish(bad)

        rig.until(lambda cause=cause: cause in rig.status()["message"], every=publish)
    assert 0 < sum(line.count("refused a frame") for line in node.log.splitlines()) < counts(rig)[3]
    assert answer(rig, camera, street).detections
    assert {message.header.frame_id for message in rig.heard[OWN]} == {"optical"}


def test_a_failed_inference_publishes_nothing_and_the_node_recovers(rig, street):
    node = rig.start(
        Path(__file__).with_name("faulty_node.py"), ros_args=["-p", "warm_up_sizes:=640x272"]
    )
    camera, _ = rig.publisher(), rig.listen(OWN)
    answer(rig, camera, street)
    for level, cause in ((1, "MemoryError"), (2, "not finite")):
        marked = street.copy()
        marked[:8, :8] = level
        camera.publish(picture(marked, next(stamps), frame_id="bad"))
        rig.until(
            lambda cause=cause: cause in node.log and cause in rig.status()["message"],
            every=lambda m=marked: camera.publish(picture(m, next(stamps), frame_id="bad")),
        )
        assert answer(rig, camera, street).detections
    assert {message.header.frame_id for message in rig.heard[OWN]} == {"optical"}
    assert node.stop() == 0
    assert "faulty_node.py" in node.log, "an unexpected error keeps its traceback"


def test_a_blind_frame_is_announced_and_gives_no_standard_array(rig, street):
    rig.start_node(**QUICK)
    camera, _, _ = rig.publisher(), rig.listen(OWN), rig.listen("detections")
    answer(rig, camera, street, "detections")
    black = np.zeros_like(street)
    rig.until(
        lambda: rig.status()["state"] == "blind",
        every=lambda: answer(rig, camera, black, frame_id="dark"),
    )
    assert (rig.heard[OWN][-1].state, rig.status()["level"]) == ("blind", 2)
    answer(rig, camera, street, "detections")
    assert {message.header.frame_id for message in rig.heard["detections"]} == {"optical"}


def test_cameras_are_independent(rig, street):
    masks = {"masked.mask": "'0,0 1,0 1,1 0,1'"}
    rig.start_node(cameras="[flood,masked,dead]", image_transport="compressed", **QUICK, **masks)
    cameras = {}
    for name in ("flood", "masked"):
        cameras[name] = rig.publisher(f"{name}/image/compressed", "sensor_msgs/CompressedImage")
        rig.listen(f"{name}/{OWN}")

    def packed(image):
        data = FACTORY.numbers(cv2.imencode(".jpg", image)[1].ravel())
        return FACTORY("sensor_msgs/CompressedImage", format="jpeg", data=data)

    flood = packed(cv2.resize(street, (1280, 544)))

    def gush():
        flood.header = picture(street[:1], next(stamps)).header
        cameras["flood"].publish(flood)

    rig.node.create_timer(0.005, gush)
    rig.until(lambda: counts(rig, "flood")[2] > 20)
    for _ in range(3):
        assert not answer(rig, cameras["masked"], packed(street), f"masked/{OWN}").detections
    assert rig.heard[f"flood/{OWN}"][-1].image_width == 1280
    assert rig.heard[f"flood/{OWN}"][-1].detections
    rig.until(lambda: rig.status("dead")["state"] == "no input")


def test_a_frozen_subscriber_does_not_stop_the_node(rig, street, pytestconfig):
    rig.start_node(**QUICK)
    consumer = rig.start(pytestconfig.rootpath / "examples/speed_limit.py")
    camera, _, _ = rig.publisher(), rig.listen(OWN), rig.listen("speed_limit", "std_msgs/Float32")
    rig.until(
        lambda: any(m.data for m in rig.heard["speed_limit"]),
        every=lambda: answer(rig, camera, street),
    )
    consumer.popen.send_signal(signal.SIGSTOP)
    try:
        assert all(answer(rig, camera, street).detections for _ in range(30))
    finally:
        consumer.popen.send_signal(signal.SIGCONT)
