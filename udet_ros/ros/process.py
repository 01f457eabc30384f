"""Setting up ROS in a process of ours."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import rclpy
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.signals import SignalHandlerOptions

from udet_ros.ros.transport import choose_profile, profile_variable
from udet_ros.utils.errors import UdetError

RclError = rclpy_implementation.RCLError


class _RosLog(logging.Handler):
    """Sends the library's log to a node's logger, and so to /rosout."""

    def __init__(self, logger: "rclpy.impl.rcutils_logger.RcutilsLogger") -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy refuses to log at two severities from one line of code.
        if record.levelno >= logging.ERROR:
            self._logger.error(self.format(record))
        elif record.levelno >= logging.WARNING:
            self._logger.warning(self.format(record))
        else:
            self._logger.info(self.format(record))


@contextmanager
def ros_context(arguments: Sequence[str]) -> Iterator[None]:
    """Initialise rclpy with `--ros-args ...`. Signals stay with Python."""
    if profile := choose_profile()[0]:
        os.environ[profile_variable()] = str(profile)
    try:
        rclpy.init(args=["udet", *arguments], signal_handler_options=SignalHandlerOptions.NO)
    except (RuntimeError, rclpy_implementation.UnknownROSArgsError) as error:
        raise UdetError(f"ROS did not start: {error}") from error
    try:
        yield
    finally:
        rclpy.try_shutdown()


@contextmanager
def logging_to(node: "rclpy.node.Node") -> Iterator[None]:
    """Route the library's log through a node, and destroy the node afterwards."""
    library, handler = logging.getLogger("udet_ros"), _RosLog(node.get_logger())
    library.addHandler(handler)
    library.propagate = False
    try:
        yield
    finally:
        library.propagate = True
        library.removeHandler(handler)
        node.destroy_node()
