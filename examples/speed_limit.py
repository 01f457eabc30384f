"""A consumer: publishes `speed_limit`, in m/s, which falls as uncertainty ahead rises."""

import time
from contextlib import suppress

import numpy as np
import rclpy
from cv_bridge import CvBridge
from rclpy.clock import Clock, ClockType
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import Image
from std_msgs.msg import Float32
from udet_ros.msg import TrackArray, UncertainDetectionArray

TOP_SPEED, BRAKING, MARGIN, HALF_LANE = 14.0, 3.0, 3.0, 1.8  # m/s, m/s^2, m, m
WORST_VARIANCE, SILENCE = 0.005, 0.5  # The heatmap's mean that halves the speed; seconds.
SCENERY = {"traffic light", "stop sign"}  # Classes of your own detector that are no obstacles.
BY_STATE = {"ok": TOP_SPEED, "degraded": TOP_SPEED / 2, "blind": 0.0, "stale": 0.0}


class SpeedLimit(Node):  # type: ignore[misc]
    """Keeps a limit from each topic, and publishes the lowest."""

    def __init__(self) -> None:
        super().__init__("speed_limit")
        self.limits = {"detections": (0.0, 0.0), "heatmap": (0.0, 0.0)}  # A speed, and its time.
        self.publisher = self.create_publisher(Float32, "speed_limit", 1)
        self.create_subscription(
            UncertainDetectionArray, "uncertain_detections", self.detections, 1
        )
        self.create_subscription(TrackArray, "tracks", self.tracks, 1)
        self.create_subscription(Image, "heatmap", self.heatmap, 1)
        self.create_timer(0.1, self.publish, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def detections(self, message: UncertainDetectionArray) -> None:
        """A detection that has no position has no track, and may be right ahead."""
        limit = BY_STATE[message.state]
        for found in message.detections:
            if not found.position_valid and found.label not in SCENERY:
                limit = min(limit, (1 - found.score) * TOP_SPEED)
        self.limits["detections"] = limit, time.monotonic()

    def tracks(self, message: TrackArray) -> None:
        """Be able to stop short of any track, seen or coasting, that may be in the lane."""
        limit, camera = BY_STATE[message.state], message.camera.position
        q = message.camera.orientation
        right, _, ahead = Rotation.from_quat([q.x, q.y, q.z, q.w]).as_matrix().T
        for track in message.tracks:
            p, covariance = track.position, track.covariance.reshape(6, 6)[:3, :3]
            offset = np.array([p.x - camera.x, p.y - camera.y, p.z - camera.z])
            across, along = (2 * (axis @ covariance @ axis) ** 0.5 for axis in (right, ahead))
            in_lane = abs(offset @ right) - track.size.x / 2 - across < HALF_LANE
            if in_lane and offset @ ahead > 0:
                room = max(offset @ ahead - track.size.z / 2 - along - MARGIN, 0)
                safe = (2 * BRAKING * room) ** 0.5
                limit = min(limit, track.existence * safe + (1 - track.existence) * TOP_SPEED)
        self.limits["tracks"] = limit, time.monotonic()

    def heatmap(self, message: Image) -> None:
        """Slow down as class variance rises in the middle third of the image."""
        variances = CvBridge().imgmsg_to_cv2(message)
        ahead = variances[:, message.width // 3 : 2 * message.width // 3 + 1].mean()
        self.limits["heatmap"] = TOP_SPEED / (1 + ahead / WORST_VARIANCE), time.monotonic()

    def publish(self) -> None:
        """A topic that has gone silent allows no speed at all."""
        now = time.monotonic()
        limit = min(speed if now - at < SILENCE else 0 for speed, at in self.limits.values())
        self.publisher.publish(Float32(data=float(limit)))


if __name__ == "__main__":
    rclpy.init()
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(SpeedLimit())
