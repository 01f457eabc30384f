"""The detector as a lifecycle node. Configuring loads the model, and activating subscribes."""

import gc
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.msg import SetParametersResult
from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn

from udet_ros.detector import Detector
from udet_ros.pipeline import Pipeline
from udet_ros.ros.channel import CameraStream
from udet_ros.ros.monitor import Monitor
from udet_ros.ros.mounts import Mounts
from udet_ros.ros.parameters import declare
from udet_ros.ros.process import RclError, logging_to, ros_context
from udet_ros.ros.settings import NodeSettings
from udet_ros.ros.worker import Workers
from udet_ros.settings import TUNABLE, CameraSettings, Settings
from udet_ros.utils.arrays import check_size
from udet_ros.utils.errors import UdetError

_log = logging.getLogger(__name__)

_SPIN_S = 0.5


class DetectorNode(LifecycleNode):  # type: ignore[misc]
    """Runs one model for one or several cameras."""

    def __init__(self) -> None:
        super().__init__("udet")
        self.options = declare(self, NodeSettings())
        self._settings = declare(self, Settings(), TUNABLE)
        names, fields = self.options.cameras, CameraSettings.model_fields
        # With several cameras, the plain names only give the defaults of each camera's own.
        shared = declare(self, CameraSettings(), () if names else fields)
        self._cameras = {n: declare(self, shared, fields, f"{n}.") for n in names} or {"": shared}
        self._detector: Detector | None = None
        self._channels: list[CameraStream] = []
        self._active = ExitStack()
        self.add_on_set_parameters_callback(self._on_parameters)
        for service in self.services:
            if service.srv_type is ChangeState:
                service.callback = partial(_refusing_invalid, service.callback)

    def on_configure(self, _state: Any) -> Any:
        """Load the model and compile it."""
        return _attempt(self._load)

    def on_activate(self, _state: Any) -> Any:
        """Start to subscribe and publish."""
        return _attempt(self._start)

    def on_deactivate(self, _state: Any) -> Any:
        """Finish the frame in hand, and leave every topic."""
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
        self._channels = []
        self._active.close()

    def _load(self) -> None:
        started = time.monotonic()
        _log.info("loading %s", self.options.model or "the default model")
        detector = Detector.load(self.options.model, **dict(self._settings))
        for size in self.options.warm_up_sizes:
            _log.info("warming up for %s images", size)
            width, height = map(int, size.split("x"))
            check_size(width, height)
            detector.warm_up(width, height)
        self._detector = detector
        seconds = time.monotonic() - started
        _log.info("ready in %.1f s: %s, %s", seconds, detector.model.backend, detector.method)

    def _start(self) -> None:
        assert self._detector
        with ExitStack() as stack:
            mounts, workers, channels = Mounts(self), Workers(len(self._cameras)), []
            stack.callback(mounts.close)
            for name, settings in self._cameras.items():
                pipeline = Pipeline(self._detector, settings)
                channels.append(
                    CameraStream(self, name, pipeline, self.options, mounts, workers.ask)
                )
                stack.callback(channels[-1].close)
                stack.callback(self._retract, channels[-1])
                _log.info("listening on %s", channels[-1].topic)
            stack.callback(Monitor(self, channels).close)
            stack.callback(workers.stop)
            workers.start()
            self._channels, self._active = channels, stack.pop_all()

    def _retract(self, channel: CameraStream) -> None:
        channel.outlet.retract(self.get_clock().now().nanoseconds)

    def _on_parameters(self, parameters: Sequence[Any]) -> Any:
        """Check all of a request, and only then apply it."""
        values = {parameter.name: parameter.value for parameter in parameters}
        tuning = {name: values[name] for name in TUNABLE if name in values}
        try:
            settings = Settings.checked(dict(self._settings) | tuning, "parameters")
            detector = self._detector.tuned(**tuning) if self._detector else None
            cameras = {
                name: old.checked(
                    {
                        field: values.get(f"{name}.{field}".lstrip("."), value)
                        for field, value in old
                    },
                    "parameters",
                )
                for name, old in self._cameras.items()
            }
        except UdetError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self._settings, self._detector, self._cameras = settings, detector, cameras
        for channel in self._channels:
            channel.pipeline.settings = cameras[channel.name]
            if detector and tuning:
                channel.pipeline.detector = detector
                channel.outlet.describe(detector)
        return SetParametersResult(successful=True)


def _attempt(step: Callable[[], None]) -> Any:
    """Run a transition. rclpy would swallow an exception without a word."""
    try:
        step()
    except Exception as error:
        _log.error("%s", error if isinstance(error, UdetError) else repr(error))
        return TransitionCallbackReturn.FAILURE
    return TransitionCallbackReturn.SUCCESS


def _refusing_invalid(change_state: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
    """Answer a transition that the state does not allow, which rclpy would die of."""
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
                for trigger in (node.trigger_configure, node.trigger_activate):
                    if node.options.autostart and trigger() != TransitionCallbackReturn.SUCCESS:
                        raise UdetError("the node could not start, for the reason above")
                executor = SingleThreadedExecutor()
                executor.add_node(node)
                while True:  # Python sees Ctrl-C only between waits.
                    executor.spin_once(_SPIN_S)
            finally:
                node.stop()
