"""One camera in the node: its newest frame, its pipeline and its health."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from rclpy.node import Node

from udet_ros.messages.common import info_topic, read_camera, read_stamp
from udet_ros.messages.images import decode_message
from udet_ros.pipeline import Pipeline
from udet_ros.ros.health import Health
from udet_ros.ros.mounts import Mounts
from udet_ros.ros.outlet import Publishers
from udet_ros.ros.settings import NodeSettings
from udet_ros.ros.subscription import MatchingSubscription
from udet_ros.ros.worker import Job
from udet_ros.structures.camera import CameraInfo, Frame
from udet_ros.utils.errors import UdetError

_log = logging.getLogger(__name__)

_LOG_EVERY_S = 5.0
_MAX_CAUSES = 8
"""That are logged in that time."""


class CameraStream:
    """Callbacks run on the executor's thread, and `work` on a worker's."""

    def __init__(
        self,
        node: Node,
        name: str,
        pipeline: Pipeline,
        options: NodeSettings,
        mounts: Mounts,
        ask: Callable[[Job], None],
    ) -> None:
        """Subscribe and advertise under `name`, which may be empty. `ask` queues a job."""
        self.name, self.pipeline, self._mounts, self._ask = name, pipeline, mounts, ask
        prefix = f"{name}/" if name else ""
        self.outlet = Publishers(node, prefix, mounts)
        self.outlet.describe(pipeline.detector)
        image, kind = node.resolve_topic_name(prefix + "image"), "sensor_msgs/Image"
        # As in image_proc, the other two follow the image, unless they are remapped themselves.
        info = _remapped(node, prefix + "camera_info") or info_topic(image)
        if options.image_transport == "compressed":
            kind = "sensor_msgs/CompressedImage"
            own = _remapped(node, prefix + "image/compressed")
            image = own or f"{image.removesuffix('/compressed')}/compressed"
        self.topic, self.health = image, Health(image, options.stale_after, time.monotonic())
        self.notes = {"trust": "unknown", "positions": "no frame yet", "risk_grid": "no frame yet"}
        self._lock = threading.Lock()
        self._waiting: tuple[Any, float] | None = None
        self._previous: Any = None
        self._camera: CameraInfo | None = None
        self._logged: dict[str, float] = {}
        self.subscriptions = (
            MatchingSubscription(node, kind, image, self._take_image),
            MatchingSubscription(node, "sensor_msgs/CameraInfo", info, self._take_info, late=True),
        )

    def work(self) -> None:
        """Process the waiting frame, if there is one. No fault of a frame escapes."""
        with self._lock:
            waiting, self._waiting = self._waiting, None
        if waiting is None:
            return
        message, arrival = waiting
        header = message.header
        try:
            frame = Frame(
                decode_message(message),
                read_stamp(header),
                header.frame_id,
                camera=self._camera,
                extrinsics=self._mounts.of(header.frame_id),
            )
            scene = self.pipeline(frame)
            self.outlet.publish(header, scene)
        except Exception as error:
            self._refuse(str(error) if isinstance(error, UdetError) else repr(error))
            return
        trust, info = scene.result.trust, self.subscriptions[1].topic
        unmounted = "absent: set camera_height, or link the image's frame_id to base_footprint"
        self.notes = {
            "trust": "unknown" if trust is None else f"{trust:.2f}",
            "positions": f"absent: {scene.localization_error} ({info})"
            if scene.localization_error
            else "ok",
            "risk_grid": "ok" if scene.frame.extrinsics and header.frame_id else unmounted,
        }
        self.health.processed(time.monotonic(), arrival, scene.result.state)

    def close(self) -> None:
        """Unsubscribe and stop advertising."""
        for subscription in self.subscriptions:
            subscription.close()
        self.outlet.close()

    def _take_image(self, message: Any) -> None:
        now, previous, self._previous = time.monotonic(), self._previous, message
        # A driver that sets no stamps still sends new pictures, so the pixels must repeat too.
        repeated = (
            previous is not None
            and previous.header.stamp == message.header.stamp
            and previous.data == message.data
        )
        self.health.received(now, repeated=repeated)
        if repeated:
            return
        with self._lock:
            overtaken, self._waiting = self._waiting, (message, now)
        if overtaken:
            self.health.lost(now, "dropped")
        self._ask(self.work)

    def _take_info(self, message: Any) -> None:
        self._camera = read_camera(message).on_topic(self.topic)

    def _refuse(self, cause: str) -> None:
        now = time.monotonic()
        self.health.lost(now, "refused", cause)
        self._logged = {text: at for text, at in self._logged.items() if now - at < _LOG_EVERY_S}
        if cause not in self._logged and len(self._logged) < _MAX_CAUSES:
            self._logged[cause] = now
            _log.error("refused a frame on %s: %s", self.topic, cause)


def _remapped(node: Node, topic: str) -> str:
    """Return the name that a remapping rule gives a topic. Empty if there is no rule."""
    resolved: str = node.resolve_topic_name(topic)
    return "" if resolved == node.resolve_topic_name(topic, only_expand=True) else resolved
