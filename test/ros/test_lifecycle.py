import psutil
import pytest
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import DescribeParameters
from rclpy.qos import ReliabilityPolicy
from ros_support import OWN, QUICK, answer, assert_clean_exit, set_parameter, stamps

from benchmarks.rig import PATIENCE_S, picture
from udet_ros.utils.files import SHARE


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"model": "/no/such.safetensors"}, "no model file at /no/such.safetensors"),
        ({"device": "cuda:63"}, "GPU cuda:63 cannot be used"),
        ({"min_score": 1.5}, "min_score must be from -1.0 to 1"),
        ({"method": "guess"}, "'attenuation', 'redundancy', 'fused'"),
        ({"cameras": ",".join(f"c{n}" for n in range(17))}, "at most 16"),
    ],
)
def test_a_bad_start_fails_with_its_cause(rig, parameters, cause):
    node = rig.start_node(**parameters)
    assert node.popen.wait(PATIENCE_S) == 1
    assert cause in node.log
    assert "Traceback" not in node.log


def test_parameters_change_or_say_why_not(rig, street):
    override = {f"qos_overrides.{rig.namespace}/heatmap.publisher.reliability": "best_effort"}
    rig.start_node("--params-file", SHARE / "config/detector.yaml", **QUICK, **override)
    camera, _ = rig.publisher(), rig.listen(OWN)
    assert answer(rig, camera, street).detections
    (end,) = rig.node.get_publishers_info_by_topic(f"{rig.namespace}/heatmap")
    assert end.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT

    for name, value, reason in (
        ("min_score", 2.0, "Max: 1.0"),
        ("min_score", 2, "less than or equal to 1"),
        ("mask", "1,2,3", "three or more"),
        ("device", "auto", "read-only"),
    ):
        result = set_parameter(rig, name, value)
        assert (result.successful, reason in result.reason) == (False, True), result.reason
    for name, value, back in (("min_score", 1, 0.2), ("mask", "0,0 1,0 1,1 0,1", "")):
        assert set_parameter(rig, name, value).successful
        assert not answer(rig, camera, street).detections
        assert set_parameter(rig, name, back).successful
        assert answer(rig, camera, street).detections
    assert set_parameter(rig, "method", "redundancy").successful
    assert answer(rig, camera, street).method == "redundancy"
    (described,) = rig.call(
        DescribeParameters, "describe_parameters", names=["camera_height"]
    ).descriptors
    assert ("metres" in described.description, described.floating_point_range[0].to_value) == (
        True,
        50,
    )


def test_transitions_repeat_without_a_leak_and_an_invalid_one_is_refused(rig, street):
    node = rig.start_node(autostart=False, **QUICK)
    camera, _, process, threads = (
        rig.publisher(),
        rig.listen(OWN),
        psutil.Process(node.popen.pid),
        [],
    )

    def change(name):
        wanted = Transition(id=getattr(Transition, f"TRANSITION_{name}"))
        return rig.call(ChangeState, "change_state", transition=wanted).success

    assert rig.call(GetState, "get_state").current_state.label == "unconfigured"
    assert not change("ACTIVATE")
    for _ in range(4):
        assert (change("CONFIGURE"), change("ACTIVATE")) == (True, True)
        assert answer(rig, camera, street).detections
        assert (change("DEACTIVATE"), change("CLEANUP")) == (True, True)
        rig.until(lambda: not camera.get_subscription_count())
        threads.append((process.num_threads(), process.memory_info().rss))
    assert threads[-1][0] <= threads[1][0]
    assert threads[-1][1] < threads[1][1] + 40e6
    assert_clean_exit(node)


def test_ctrl_c_while_compiling(rig):
    node = rig.start_node(warm_up_sizes="500x500,300x700", device="cpu")
    rig.until(lambda: "converting the network" in node.log)
    rig.spin(0.5)
    assert_clean_exit(node)
    assert "listening" not in node.log


def test_ctrl_c_during_inference(rig, street):
    node, camera, _ = rig.start_node(**QUICK), rig.publisher(), rig.listen(OWN)
    answer(rig, camera, street)
    for _ in range(3):
        camera.publish(picture(street, next(stamps)))
    assert_clean_exit(node)
    assert node.log.index("warming up for 640x272") < node.log.index("listening")
