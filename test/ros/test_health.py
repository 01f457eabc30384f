import pytest

from udet_ros.ros.health import Health
from udet_ros.ros.settings import NodeSettings
from udet_ros.ros.transport import PROFILE_VARIABLES, choose_profile

TICK = 0.2


def test_silence_is_reported_in_time():
    health = Health("/image", NodeSettings().stale_after, now=0)
    assert [health.status(now).state for now in (1, 5 - TICK)] == ["waiting", "no input"]
    health.received(10, repeated=False)
    health.processed(10.03, 10, "ok")
    assert [health.status(now).state for now in (10.5, 11 - TICK)] == ["ok", "stale"]
    assert health.metrics(11)["latency_median_ms"] == "30.0"


def test_frames_that_arrive_but_never_finish_are_not_ok():
    health = Health("/image", 0.7, now=0)
    health.processed(1, 1, "ok")
    health.received(2, repeated=False)
    assert health.status(2).state == "waiting"
    for now in (2.5, 3):
        health.received(now, repeated=False)
    assert health.status(3).state == "busy"


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        ({}, "fastdds.xml"),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}, "fastdds_loopback.xml"),
        ({"ROS_LOCALHOST_ONLY": "1"}, "fastdds_loopback.xml"),
        ({PROFILE_VARIABLES[0]: "mine.xml"}, None),
    ],
)
def test_the_profile_honours_the_users_settings(monkeypatch, variables, name):
    monkeypatch.setattr("os.environ", variables)
    monkeypatch.setattr("udet_ros.ros.transport._NEEDED_SHARED_BYTES", 0)
    assert getattr(choose_profile()[0], "name", None) == name
