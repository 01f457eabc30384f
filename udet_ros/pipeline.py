"""One camera's whole frame: detect, mask, locate, track and grid."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from udet_ros.detector import Detector
from udet_ros.scene.grid import Footprints, Grid, risk_grid, unknown_grid
from udet_ros.scene.localization import Localizer, Positions
from udet_ros.scene.mask import Mask
from udet_ros.scene.tracking import Tracker, Tracks
from udet_ros.settings import CameraSettings
from udet_ros.structures.camera import CameraInfo, CameraModel, Frame
from udet_ros.structures.detections import Result
from udet_ros.structures.transforms import Extrinsics
from udet_ros.utils.errors import UdetError

_mask = lru_cache(32)(Mask)
_lens = lru_cache(32)(CameraInfo.model)


@dataclass(frozen=True)
class Scene:
    """All that one frame gave. Rows of `positions` and `tracks` follow `result.detections`."""

    frame: Frame
    result: Result
    positions: Positions
    tracks: Tracks
    lens: CameraModel | None
    localization_error: str
    """Why this frame can have no positions. Empty if it can."""

    @cached_property
    def footprints(self) -> Footprints:
        """The located objects, seen from above. An unknown mounting is taken as level."""
        return Footprints.of(self.positions, self.frame.extrinsics or Extrinsics(0))

    @cached_property
    def grid(self) -> Grid:
        """The risk grid, computed when first asked for."""
        if self.result.state == "blind":
            return unknown_grid()
        return risk_grid(self.footprints, self.result.detections.scores)


class Pipeline:
    """Turns one camera's frames into scenes. `detector` and `settings` may be replaced."""

    def __init__(
        self, detector: Detector, settings: CameraSettings | None = None, *, track: bool = True
    ) -> None:
        """Without `track`, frames are unrelated pictures, and get no ids or velocities."""
        self.detector, self.settings = detector, settings or CameraSettings()
        calibration = detector.calibration
        self._locate = Localizer(
            detector.model.classes, calibration.size_priors, calibration.ranges
        )
        self._tracker = Tracker() if track else None
        self._last_size = (0, 0)

    def __call__(self, frame: Frame) -> Scene:
        """Process the camera's next frame."""
        return self.build_scene(frame, self.detector(frame.image))

    def build_scene(self, frame: Frame, result: Result) -> Scene:
        """Do all that follows detection."""
        settings, size = self.settings, result.image_size
        if settings.mask:
            hidden = _mask(settings.mask).hides(result.detections.boxes, size)
            result = replace(result, detections=result.detections[~hidden])
        if settings.camera_height:
            extrinsics = Extrinsics.pitched(settings.camera_height, settings.camera_pitch)
            frame = replace(frame, extrinsics=extrinsics)
        detections = result.detections
        lens, localization_error, positions = None, "", Positions.unknown(len(detections))
        try:
            lens = self._find_lens(frame.camera, size)
            positions = self._locate(detections, size, lens, frame.extrinsics)
        except UdetError as error:
            localization_error = str(error)

        if self._tracker is None:
            tracks = Tracks.unknown(len(detections))
        else:
            if size != self._last_size:
                self._tracker.reset()
            self._last_size = size
            tracks = self._tracker(detections, positions, frame.stamp)
        return Scene(frame, result, positions, tracks, lens, localization_error)

    def _find_lens(self, camera: CameraInfo | None, size: tuple[int, int]) -> CameraModel:
        if camera is None:
            raise UdetError("there is no camera calibration")
        if not self.detector.calibration.size_priors:
            raise UdetError("the model knows no object sizes; run `udet calibrate`")
        return _lens(camera, size, {"raw": False, "rectified": True}.get(self.settings.optics))
