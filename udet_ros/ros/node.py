"""The detector as a lifecycle node. Configuring loads the model, and activating subscribes."""

import gc
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.node import Node

from udet_ros.detector import Detector
from udet_ros.pipeline import Pipeline
from udet_ros.ros.camera_stream import CameraStream
from udet_ros.ros.parameters import Parameters
from udet_ros.ros.polling import Gate, follow_clock
from udet_ros.ros.process import RclError, logging_to, ros_context
from udet_ros.ros.transforms import Transforms
from udet_ros.settings import TUNABLE
from udet_ros.utils.arrays import check_size
from udet_ros.utils.errors import UdetError
from udet_ros.utils.memory import release_freed_memory

_log = logging.getLogger(__name__)

_SPIN_S = 0.5
_TICK_S = 0.2
_TICKS_PER_REPORT = 5
_TICKS_PER_TRIM = 25


class DetectorNode(LifecycleNode):  # type: ignore[misc]
    """Runs one model for one or several cameras."""

    def __init__(self) -> None:
        super().__init__("udet")
        self._values = Parameters.declare(self)
        self._detector: Detector | None = None
        self._streams: dict[str, CameraStream] = {}
        self._active = ExitStack()
        _steady_timer(self, partial(follow_clock, self, Gate()))
        self.add_on_set_parameters_callback(self._on_parameters)
        for service in self.services:
            if service.srv_type is ChangeState:
                service.callback = partial(_refusing_invalid, service.callback)

    def autostart(self) -> None:
        """Configure and activate, unless the parameter `autostart` is false."""
        if self._values.node.autostart:
            for trigger in (self.trigger_configure, self.trigger_activate):
                if trigger() != TransitionCallbackReturn.SUCCESS:
                    raise UdetError("the node could not start, for the reason above")

    def on_configure(self, _state: Any) -> Any:
        """Load the model and compile it."""
        return _attempt(self._load)

    def on_activate(self, _state: Any) -> Any:
        """Start to subscribe and publish."""
        return _attempt(self._start)

    def on_deactivate(self, _state: Any) -> Any:
        """Finish the current frame, and leave every topic."""
        return _attempt(self.stop)

    def on_cleanup(self, _state: Any) -> Any:
        """Free the model."""
        self._detector = None
        outcome = _attempt(self.stop)
        gc.collect()  # Cycles through callbacks would keep the compiled networks and their threads.
        return outcome

    on_shutdown = on_cleanup

    def stop(self) -> None:
        """Undo activation, if the node is active."""
        self._streams = {}
        self._active.close()

    def _load(self) -> None:
        started, options = time.monotonic(), self._values.node
        _log.info("loading %s", options.model or "the default model")
        detector = Detector.load(options.model, **dict(self._values.detector))
        for size in options.warm_up_sizes:
            _log.info("warming up for %s images", size)
            width, height = map(int, size.split("x"))
            check_size(width, height)
            detector.warm_up(width, height)
        self._detector = detector
        seconds = time.monotonic() - started
        _log.info("ready in %.1f s: %s, %s", seconds, detector.model.backend, detector.method)

    def _start(self) -> None:
        assert self._detector
        options, cameras = self._values.node, self._values.cameras
        with ExitStack() as stack:  # It unwinds in reverse: first the cameras, last the transforms.
            transforms = stack.enter_context(closing(Transforms(self)))
            streams = {}
            for name, settings in cameras.items():
                pipeline = Pipeline(self._detector, settings)
                stream = CameraStream(self, name, pipeline, options, transforms)
                streams[name] = stack.enter_context(closing(stream))
            stack.enter_context(closing(_Monitor(self, list(streams.values()), transforms)))
            self._streams, self._active = streams, stack.pop_all()

    def _on_parameters(self, parameters: Sequence[Any]) -> Any:
        """Check all of a request, and only then apply it."""
        changes = {parameter.name: parameter.value for parameter in parameters}
        tuning = {name: changes[name] for name in TUNABLE if name in changes}
        detector = self._detector
        try:
            values = self._values.updated(changes)
            if detector and tuning:
                detector = detector.tuned(**tuning)
        except UdetError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self._values, self._detector = values, detector
        if detector:
            for name, stream in self._streams.items():
                stream.reconfigure(detector, values.cameras[name])
        return SetParametersResult(successful=True)


class _Monitor:
    """Ticks the cameras, and publishes /diagnostics once a second and on each change of state."""

    def __init__(self, node: Node, streams: Sequence[CameraStream], transforms: Transforms) -> None:
        self._transforms = transforms
        self._node, self._streams, self._ticks = node, streams, 0
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._timer = _steady_timer(node, self._tick)

    def close(self) -> None:
        self._node.destroy_timer(self._timer)
        self._node.destroy_publisher(self._publisher)

    def _tick(self) -> None:
        now = time.monotonic()
        self._ticks += 1
        self._transforms.tick()
        changed = [stream.tick(now) for stream in self._streams]
        if any(changed) or self._ticks % _TICKS_PER_REPORT == 0:
            report = DiagnosticArray(status=[stream.status(now) for stream in self._streams])
            report.header.stamp = self._node.get_clock().now().to_msg()
            self._publisher.publish(report)
        if self._ticks % _TICKS_PER_TRIM == 0:
            release_freed_memory()  # Freed images fragment the heap, which would only grow.


def _steady_timer(node: Node, callback: Callable[[], None]) -> Any:
    """Tick in real time. Simulated time stops with the bag, just when a camera goes stale."""
    return node.create_timer(_TICK_S, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def _attempt(step: Callable[[], None]) -> Any:
    """Run a transition and log its error, which rclpy would swallow."""
    try:
        step()
    except Exception as error:
        expected = isinstance(error, UdetError)
        _log.error("%s", error if expected else repr(error), exc_info=not expected)
        return TransitionCallbackReturn.FAILURE
    return TransitionCallbackReturn.SUCCESS


def _refusing_invalid(change_state: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
    """Refuse a transition that the state does not allow. In rclpy it would end the process."""
    try:
        return change_state(request, response)
    except RclError:
        _log.warning("transition %d is not valid in this state", request.transition.id)
        response.success = False
        return response


def run_node(arguments: Sequence[str]) -> None:
    """Run the node with `--ros-args ...`, until it is interrupted."""
    with ros_context(arguments):
        node = DetectorNode()
        with logging_to(node):
            try:
                node.autostart()
                executor = SingleThreadedExecutor()
                executor.add_node(node)
                while True:  # Python sees Ctrl-C only between waits.
                    executor.spin_once(_SPIN_S)
            finally:
                node.stop()
