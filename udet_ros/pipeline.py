"""One camera's whole frame: detect, mask, locate, track and grid."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from udet_ros.detector import Detector
from udet_ros.scene.continuity import Continuity, ContinuityCheck
from udet_ros.scene.grid import Footprints, Grid, risk_grid, unknown_grid
from udet_ros.scene.localization import Localizer, Positions
from udet_ros.scene.mask import Mask
from udet_ros.scene.objects import Objects, Plane, Situation
from udet_ros.scene.tracking import KalmanTracker, Tracker, Tracks, Viewpoint
from udet_ros.settings import CameraSettings
from udet_ros.structures.camera import CameraInfo, CameraModel, Frame
from udet_ros.structures.detections import CONFIDENT_SCORE, Result
from udet_ros.structures.transforms import LEVEL, Extrinsics
from udet_ros.utils.errors import UdetError

_RECTIFIED = {"auto": None, "raw": False, "rectified": True}
"""By `CameraSettings.optics`."""

# Settings and calibrations rarely change, so what follows from them is kept between frames.
_mask = lru_cache(32)(Mask)
_camera_model = lru_cache(32)(CameraInfo.model)


@dataclass(frozen=True)
class Scene:
    """All that one frame gave. Rows of `positions` and `tracks` follow `result.detections`."""

    frame: Frame
    result: Result
    positions: Positions
    tracks: Tracks
    continuity: Continuity
    camera: CameraModel | None
    """The projection that was used."""
    localization_error: str = ""
    """Why this frame can have no positions. Empty if it can."""

    @property
    def extrinsics(self) -> Extrinsics:
        """The frame's extrinsics or, if they are unknown, those of a level camera."""
        return self.frame.extrinsics or LEVEL

    @property
    def objects(self) -> Objects:
        """The filtered objects, with those that coast."""
        return self.tracks.objects

    @property
    def ground_frame_id(self) -> str:
        """The name of the frame on the ground below the camera. Empty if its height is unknown."""
        optical = self.frame.frame_id.lstrip("/")
        return f"{optical}_ground" if optical and self.extrinsics.height else ""

    @property
    def warnings(self) -> list[str]:
        """What was stated or sent, but could not be used."""
        causes = (self.continuity.warning, self.positions.warning, *self.frame.remarks)
        return [cause for cause in causes if cause]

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

    @cached_property
    def situation(self) -> Situation:
        """The objects with their frame, and what `keep_out` needs."""
        pose, extrinsics, result = self.frame.pose, self.extrinsics, self.result
        plane, to_plane = None, extrinsics.ground_axes.T[:2]
        if pose:
            to_plane, (*camera, z) = pose.matrix[:2, :3], pose.matrix[:3, 3]
            plane = Plane(pose.fixed_frame, np.eye(4)[:2], np.array(camera), z - extrinsics.height)
        elif self.ground_frame_id:
            plane = Plane(self.ground_frame_id, np.pad(to_plane, ((0, 0), (0, 1))), np.zeros(2), 0)
        slopes = self.positions.bearings
        matters = (result.detections.scores >= CONFIDENT_SCORE) | (self.tracks.ids > 0)
        right, _, forward = extrinsics.optical_to_level
        bearings = slopes[matters & np.isfinite(slopes[:, 0]), :, None] * right + forward
        return Situation(
            stamp=self.frame.stamp,
            frame_id=pose.fixed_frame if pose else self.frame.frame_id,
            fixed=pose is not None,
            camera=pose.matrix if pose else np.eye(4),
            state="stale" if self.continuity.frozen else result.state,
            classes=result.classes,
            objects=self.objects,
            confidence=result.confidence,
            plane=plane,
            bearings=bearings @ to_plane.T,
        )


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
            classes, calibration.size_priors, calibration.ranges, detector.model.scenery
        )
        self._tracker = tracker or KalmanTracker()
        self._check_continuity = ContinuityCheck()

    def __call__(self, frame: Frame) -> Scene:
        """Process the camera's next frame."""
        return self.build_scene(frame, self.detector(frame.image))

    def build_scene(self, frame: Frame, result: Result) -> Scene:
        """Do all that follows detection."""
        settings = self.settings  # Another thread may replace them, so they are read once.
        size = result.image_size
        mask = _mask(settings.mask) if settings.mask else None
        if mask:
            hidden = mask.hides(result.detections.boxes, size)
            result = replace(result, detections=result.detections[~hidden])

        camera, localization_error = None, ""
        try:
            frame = _mounted(frame, settings)
            if frame.camera is None:
                raise UdetError("there is no camera calibration")
            camera = _camera_model(frame.camera, size, _RECTIFIED[settings.optics])
            positions = self._localizer(
                result.detections, size, camera, frame.extrinsics, frame.ranges, mask
            )
        except UdetError as error:
            positions, localization_error = Positions.unknown(len(result.detections)), str(error)
            if frame.extrinsics and not frame.extrinsics.is_upright:
                frame = replace(frame, extrinsics=None)

        continuity = self._check_continuity(frame, size)
        if continuity.frozen and result.state == "ok":
            result = replace(result, trust=0.0, state="degraded")
        if continuity.new_view:
            self._tracker.reset()
        view = Viewpoint(continuity.time, frame.extrinsics or LEVEL, frame.pose, camera, size)
        tracks = self._tracker(result.detections, positions, view)
        return Scene(frame, result, positions, tracks, continuity, camera, localization_error)


def _mounted(frame: Frame, settings: CameraSettings) -> Frame:
    """Check the frame's own extrinsics, and let each setting override its part of them."""
    if frame.extrinsics and not frame.extrinsics.is_upright:
        raise UdetError(
            f"by its transform, {frame.frame_id} is not an optical frame (z forward, y down), or "
            "is upside down or tilted by over 60 degrees"
        )
    if not (settings.camera_height or settings.camera_pitch):
        return frame
    stated = _overridden(frame.extrinsics or LEVEL, settings.camera_height, settings.camera_pitch)
    return replace(frame, extrinsics=stated)


@lru_cache(32)
def _overridden(extrinsics: Extrinsics, height: float, pitch: float) -> Extrinsics:
    height = height or extrinsics.height
    return Extrinsics.pitched(height, pitch) if pitch else replace(extrinsics, height=height)
