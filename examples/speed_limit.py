"""A consumer: publishes `speed_limit`, in m/s, which falls as uncertainty ahead rises."""

import time
from contextlib import suppress

import rclpy
from cv_bridge import CvBridge
from rclpy.clock import Clock, ClockType
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from sensor_msgs.msg import Image
from std_msgs.msg import Float32
from udet_ros.msg import UncertainDetectionArray

TOP_SPEED, BRAKING, MARGIN, HALF_LANE = 14.0, 3.0, 3.0, 1.8  # m/s, m/s^2, m, m
WORST_VARIANCE, SILENCE = 0.005, 0.5  # The heatmap's mean that halves the speed; seconds.


class SpeedLimit(Node):  # type: ignore[misc]
    """Keeps a limit from each of the two topics, and publishes the lower."""

    def __init__(self) -> None:
        super().__init__("speed_limit")
        self.limits = {"objects": (0.0, 0.0), "heatmap": (0.0, 0.0)}  # A speed, and when it came.
        self.publisher = self.create_publisher(Float32, "speed_limit", 1)
        self.create_subscription(UncertainDetectionArray, "uncertain_detections", self.objects, 1)
        self.create_subscription(Image, "heatmap", self.heatmap, 1)
        self.create_timer(0.1, self.publish, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def objects(self, message: UncertainDetectionArray) -> None:
        """Be able to stop short of anything that may be in the lane, by two deviations."""
        limit = {"ok": TOP_SPEED, "degraded": TOP_SPEED / 2, "blind": 0.0}[message.state]
        for found in message.detections:
            # An unknown position has huge variances, so it counts as right ahead.
            across, _, along = found.position_covariance.reshape(3, 3).diagonal() ** 0.5
            if abs(found.position.x) - found.size.x / 2 - 2 * across < HALF_LANE:
                room = max(found.position.z - found.size.z / 2 - 2 * along - MARGIN, 0)
                safe = (2 * BRAKING * room) ** 0.5
                limit = min(limit, found.score * safe + (1 - found.score) * TOP_SPEED)
        self.limits["objects"] = limit, time.monotonic()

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
