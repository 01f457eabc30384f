"""A test bench on real DDS: our commands as processes, and a node that plays camera and planner."""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node

from udet_ros.messages.common import header_message
from udet_ros.messages.images import image_message
from udet_ros.messages.outputs import OUTPUTS
from udet_ros.ros.topics import RosMessageFactory, message_class
from udet_ros.ros.transport import PROFILE_VARIABLES, profile_variable
from udet_ros.utils.arrays import Image
from udet_ros.utils.files import SHARE

FACTORY = RosMessageFactory()
PATIENCE_S = 90
"""Only a failure waits this long."""


@contextmanager
def loopback_ros() -> Iterator[None]:
    """Start rclpy, and set up child processes, on a domain of their own on this computer."""
    for name in (*PROFILE_VARIABLES, "ROS_STATIC_PEERS"):
        os.environ.pop(name, None)
    os.environ |= {
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_DOMAIN_ID": str(random.SystemRandom().randint(1, 101)),
        profile_variable(): str(SHARE / "config" / "fastdds_loopback.xml"),
    }
    rclpy.init(args=[], signal_handler_options=rclpy.SignalHandlerOptions.NO)
    try:
        yield
    finally:
        rclpy.shutdown()


class Process:
    """A child process, with all that it has printed."""

    def __init__(self, command: Sequence[object]) -> None:
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self.popen = subprocess.Popen(list(map(str, command)), stdout=self._log, stderr=self._log)

    @property
    def log(self) -> str:
        """Standard output and standard error so far."""
        return os.pread(self._log.fileno(), 2**26, 0).decode(errors="replace")

    def stop(self) -> int:
        """Press Ctrl-C, and return the exit code."""
        self.popen.send_signal(signal.SIGINT)
        try:
            return self.popen.wait(PATIENCE_S)
        finally:
            self.popen.kill()


class Rig:
    """Topics are relative to a namespace that is this rig's alone."""

    def __init__(self) -> None:
        self.namespace = f"/rig{random.SystemRandom().randrange(10**9)}"
        self.node = Node("rig", namespace=self.namespace)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self._processes: list[Process] = []
        self.heard: dict[str, list[Any]] = defaultdict(list)
        self._statuses: dict[str, dict[str, Any]] = {}
        kind = message_class("diagnostic_msgs/DiagnosticArray")
        self.node.create_subscription(kind, "/diagnostics", self._take_diagnostics, 50)

    def start(self, *command: object, ros_args: Sequence[str] = ()) -> Process:
        """Run `python COMMAND` in the rig's namespace."""
        space = "--ros-args", "-r", f"__ns:={self.namespace}"
        self._processes.append(Process([sys.executable, *command, *space, *ros_args]))
        return self._processes[-1]

    def start_node(self, *ros_args: str, **parameters: object) -> Process:
        """Run the detector's node."""
        values = [part for pair in parameters.items() for part in ("-p", "{}:={}".format(*pair))]
        return self.start("-m", "udet_ros", "node", ros_args=[*ros_args, *values])

    def publisher(self, topic: str = "image", kind: str = "sensor_msgs/Image", qos: Any = 5) -> Any:
        """Advertise a topic."""
        return self.node.create_publisher(message_class(kind), topic, qos)

    def listen(
        self, topic: str, kind: str = "", qos: Any = 50, take: Callable[[Any], None] | None = None
    ) -> Any:
        """Subscribe, by default into `heard[topic]`. The node's outputs need no `kind`."""
        kind = kind or OUTPUTS[topic.rpartition("/")[2]].type
        store = take or self.heard[topic].append
        return self.node.create_subscription(message_class(kind), topic, store, qos)

    def call(self, kind: Any, service: str, **fields: object) -> Any:
        """Call a service of the detector's node."""
        client = self.node.create_client(kind, f"udet/{service}")
        self.until(client.service_is_ready)
        future = client.call_async(kind.Request(**fields))
        self.until(future.done)
        self.node.destroy_client(client)
        return future.result()

    def status(self, camera: str = "camera") -> dict[str, Any]:
        """Return a camera's last diagnostics: `level`, `message` and its values. Empty if none."""
        return self._statuses.get(camera, defaultdict(str))

    def spin(self, seconds: float) -> None:
        """Take messages for this long."""
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._executor.spin_once(left)

    def until(self, done: Callable[[], object], every: Callable[[], object] | None = None) -> None:
        """Take messages until `done`, calling `every` ten times a second."""
        end, due = time.monotonic() + PATIENCE_S, 0.0
        while not done():
            if time.monotonic() > end:
                logs = "\n".join(process.log[-3000:] for process in self._processes)
                raise TimeoutError(f"it never happened\n{self._statuses}\n{logs}")
            if every and time.monotonic() > due:
                every()
                due = time.monotonic() + 0.1
            self._executor.spin_once(0.02)

    def __enter__(self) -> "Rig":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.stop()
        self._executor.shutdown()
        self.node.destroy_node()

    def _take_diagnostics(self, message: Any) -> None:
        for status in message.status:
            if status.name.startswith(self.namespace):
                values = {"level": ord(status.level), "message": status.message}
                pairs = {pair.key: pair.value for pair in status.values}
                self._statuses[status.name.rpartition(": ")[2]] = values | pairs


def picture(image: Image, stamp: int, frame_id: str = "optical") -> Any:
    """Build an Image message, stamped in nanoseconds."""
    return image_message(FACTORY, header_message(FACTORY, stamp, frame_id), image)
