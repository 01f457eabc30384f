"""Steps that the node's tests share."""

from itertools import count

from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter

from benchmarks.rig import FACTORY, picture
from udet_ros.messages.common import header_message, read_stamp

QUICK = {"warm_up_sizes": "640x272", "device": "cpu"}
OWN = "uncertain_detections"
stamps = count(10**9, 10**8)


def answer(rig, camera, image, topic=OWN, **fields):
    """Publish an image, or a message, with new stamps until `topic` answers one of them."""
    sent, heard = set(), rig.heard[topic]

    def publish():
        sent.add(stamp := next(stamps))
        if hasattr(image, "header"):
            image.header = header_message(FACTORY, stamp, "optical")
        camera.publish(image if hasattr(image, "header") else picture(image, stamp, **fields))

    def answers():
        return [message for message in heard if read_stamp(message.header) in sent]

    rig.until(answers, every=publish)
    return answers()[0]


def set_parameter(rig, name, value):
    parameters = [Parameter(name, value=value).to_parameter_msg()]
    return rig.call(SetParameters, "set_parameters", parameters=parameters).results[0]


def assert_clean_exit(process):
    assert process.stop() == 0, process.log
    assert "Traceback" not in process.log
