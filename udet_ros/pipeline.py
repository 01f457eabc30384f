"""One camera's whole frame: detect, mask, locate, track and grid."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from udet_ros.detector import Detector
from udet_ros.scene.continuity import Continuity, ContinuityCheck
from udet_ros.scene.grid import Footprints, Grid, risk_grid, unknown_grid
from udet_ros.scene.localization import Localizer, Positions
from udet_ros.scene.mask import Mask
from udet_ros.scene.tracking import KalmanTracker, Tracker, Tracks
from udet_ros.settings import CameraSettings
from udet_ros.structures.camera import CameraInfo, Frame
from udet_ros.structures.detections import Result
from udet_ros.structures.transforms import LEVEL, Extrinsics
from udet_ros.utils.errors import UdetError

_RECTIFIED = {"auto": None, "raw": False, "rectified": True}
"""By `CameraSettings.optics`."""

# Settings and calibrations rarely change, so what follows from them is kept between frames.
_mask = lru_cache(32)(Mask)
_camera_model = lru_cache(32)(CameraInfo.model)
_pitched = lru_cache(32)(Extrinsics.pitched)


@dataclass(frozen=True)
class Scene:
    """All that one frame gave. Rows of `positions` and `tracks` follow `result.detections`."""

    frame: Frame
    result: Result
    positions: Positions
    tracks: Tracks
    continuity: Continuity
    localization_error: str = ""
    """Why this frame can have no positions. Empty if it can."""

    @property
    def extrinsics(self) -> Extrinsics:
        """The frame's extrinsics or, if they are unknown, those of a level camera."""
        return self.frame.extrinsics or LEVEL

    @cached_property
    def footprints(self) -> Footprints:
        """The located objects, seen from above."""
        return Footprints.of(self.positions, self.extrinsics)

    @cached_property
    def grid(self) -> Grid:
        """The risk grid, computed when first asked for."""
        if self.result.state == "blind" or self.continuity.frozen:
            return unknown_grid()
        return risk_grid(self.footprints, self.result.detections.scores)


class Pipeline:
    """Turns one camera's frames into scenes. `detector` and `settings` may be replaced."""

    def __init__(
        self,
        detector: Detector,
        settings: CameraSettings | None = None,
        *,
        localizer: Localizer | None = None,
        tracker: Tracker | None = None,
    ) -> None:
        """Assemble the parts.

        Args:
            detector: Finds the objects in an image.
            settings: The camera's mask, mounting and optics.
            localizer: By default, one with the object sizes that the detector was calibrated with.
            tracker: By default a `KalmanTracker`. Unrelated pictures need a `NullTracker`.
        """
        self.detector = detector
        self.settings = settings or CameraSettings()
        classes, calibration = detector.model.classes, detector.calibration
        self._localizer = localizer or Localizer(
            classes, calibration.size_priors, calibration.ranges
        )
        self._tracker = tracker or KalmanTracker()
        self._check_continuity = ContinuityCheck()

    def __call__(self, frame: Frame) -> Scene:
        """Process the camera's next frame."""
        return self.build_scene(frame, self.detector(frame.image))

    def build_scene(self, frame: Frame, result: Result) -> Scene:
        """Do all that follows detection."""
        settings = self.settings  # Another thread may replace them, so they are read once.
        if settings.mask:
            hidden = _mask(settings.mask).hides(result.detections.boxes, result.image_size)
            result = replace(result, detections=result.detections[~hidden])
        if settings.camera_height:
            extrinsics = _pitched(settings.camera_height, settings.camera_pitch)
            frame = replace(frame, extrinsics=extrinsics)

        try:
            positions, localization_error = self._locate(frame, result, settings), ""
        except UdetError as error:
            positions, localization_error = Positions.unknown(len(result.detections)), str(error)

        continuity = self._check_continuity(frame, result.image_size)
        if continuity.frozen and result.state == "ok":
            result = replace(result, trust=0.0, state="degraded")
        if continuity.new_view:
            self._tracker.reset()
        tracks = self._tracker(result.detections, positions, continuity.time)
        return Scene(frame, result, positions, tracks, continuity, localization_error)

    def _locate(self, frame: Frame, result: Result, settings: CameraSettings) -> Positions:
        if frame.camera is None:
            raise UdetError("there is no camera calibration")
        camera = _camera_model(frame.camera, result.image_size, _RECTIFIED[settings.optics])
        return self._localizer(result.detections, result.image_size, camera, frame.extrinsics)
