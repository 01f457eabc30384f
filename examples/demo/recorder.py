"""The demo's subscriber. It records the outputs until standard input says how many were sent."""

import select
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import rclpy
from film import make_film
from rclpy.node import Node
from rclpy.serialization import deserialize_message

from udet_ros.io.bag_writer import BagWriter, create_bag
from udet_ros.messages.common import full_name, read_stamp
from udet_ros.messages.outputs import OUTPUTS
from udet_ros.ros.process import ros_context
from udet_ros.ros.topics import latched, message_class
from udet_ros.utils.files import atomic_write

LATCHED = {"label_info": "vision_msgs/LabelInfo", "tf_static": "tf2_msgs/TFMessage"}
DRAIN_S = 1.5


class Recorder(Node):  # type: ignore[misc]
    """Stores the outputs as they are on the wire, and times each frame."""

    def __init__(self, bag: BagWriter) -> None:
        super().__init__("recorder")
        self._bag = bag
        self.sent: dict[int, int] = {}
        """When each image was published, by its stamp. Both are in nanoseconds."""
        self.answered: dict[int, int] = {}
        self.detections = 0
        for topic, kind in (
            {name: output.type for name, output in OUTPUTS.items()} | LATCHED
        ).items():
            store, qos = partial(self._store, topic, kind), latched(10) if topic in LATCHED else 50
            self.create_subscription(message_class(kind), topic, store, qos, raw=True)
        self.create_subscription(message_class("sensor_msgs/Image"), "image", self._note, 50)

    def _note(self, image: Any, info: dict[str, int]) -> None:
        self.sent[read_stamp(image.header)] = info["source_timestamp"]

    def _store(self, topic: str, kind: str, data: bytes) -> None:
        now = time.time_ns()
        if topic == "uncertain_detections":
            message = deserialize_message(data, message_class(kind))
            self.answered[read_stamp(message.header)] = now
            self.detections += len(message.detections)
        self._bag.write_serialised(
            f"/{topic}", full_name(kind), now, data, latched=topic in LATCHED
        )


def record(out: Path) -> None:
    """Record, report, and leave a bag, a video and a picture in `out`."""
    with ros_context([]), atomic_write(out, folder=True) as folder:
        with create_bag(folder / "bag") as bag:
            node = Recorder(bag)
            while not select.select([sys.stdin], [], [], 0)[0]:
                rclpy.spin_once(node, timeout_sec=0.1)
            sent, end = int(sys.stdin.read() or 0), time.monotonic() + DRAIN_S
            while time.monotonic() < end:
                rclpy.spin_once(node, timeout_sec=0.1)
        print(f"frames sent:     {sent}\nframes answered: {len(node.answered)}")
        delays = [
            (at - node.sent[key]) / 1e6 for key, at in node.answered.items() if key in node.sent
        ]
        if not delays:
            sys.exit("demo: no frame came through")
        median, tail = np.percentile(delays, [50, 99])
        print(f"detections:      {node.detections}")
        print(f"latency:         {median:.0f} ms median, {tail:.0f} ms p99")
        make_film(folder / "bag", folder / "video.mp4", folder / "still.png")
    print(f"video:           {out / 'video.mp4'}, with still.png and bag/ beside it")


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        record(Path(sys.argv[1]))
