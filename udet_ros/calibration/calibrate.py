"""Fitting a whole `Calibration` to what any candidate source makes of labelled frames."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from udet_ros.calibration.detections import fit_method
from udet_ros.calibration.fitting import sample_weights
from udet_ros.calibration.ood import fit_feature_statistics
from udet_ros.calibration.positions import fit_ranges, fit_size_priors, stated_size_priors
from udet_ros.datasets.frames import LabelledFrame, sequences
from udet_ros.detector import Detector, RawOutput
from udet_ros.evaluation.inference import uncut_results
from udet_ros.evaluation.positions import match_positions
from udet_ros.structures.calibration import Calibration, FeatureStatistics, SizePrior
from udet_ros.utils.errors import UdetError

_log = logging.getLogger(__name__)

MIN_FRAMES = 50


def require_frames(frames: Sequence[LabelledFrame]) -> None:
    """Refuse too few frames to calibrate on."""
    if len(frames) < MIN_FRAMES:
        raise UdetError(
            f"too few frames to calibrate: {len(frames)}, and at least {MIN_FRAMES} are needed"
        )


def calibrate(
    detector: Detector,
    frames: Sequence[LabelledFrame],
    outputs: Sequence[RawOutput],
    sizes: Mapping[str, SizePrior],
    *,
    remove_bias: bool = False,
) -> Calibration:
    """Fit every method, the out-of-distribution check and positions.

    Args:
        detector: Its present size priors and range corrections stay where nothing replaces them.
        frames: Of one data set or of a mixture. None may have been trained on.
        outputs: What `detector.infer` gives for each frame.
        sizes: Size priors that replace the detector's present ones, for some classes or none.
        remove_bias: Whether to take each edge's mean error off the boxes.
    """
    require_frames(frames)
    classes = detector.model.classes
    calibration = Calibration(
        methods={
            name: fit_method(name, frames, outputs, classes, remove_bias=remove_bias)
            for name in detector.methods
        },
        feature_statistics=_feature_statistics(frames, outputs),
        size_priors=_size_priors(detector, frames, sizes),
        provenance={
            "calibration_frames": len(frames),
            "calibration_drives": sorted({frame.drive for frame in frames}),
        },
    )
    uncorrected = Detector(detector.model, calibration)
    positions = match_positions(uncorrected, frames, uncut_results(uncorrected, outputs))
    positions = positions.select(positions.valid)
    if ranges := fit_ranges(positions, sample_weights(frames, positions.frame_ids)):
        return calibration.updated(ranges=ranges)
    _log.warning("too few labels have a position in metres, so that calibration stays as it was")
    return calibration.updated(ranges=detector.calibration.ranges)


def _feature_statistics(
    frames: Sequence[LabelledFrame], outputs: Sequence[RawOutput]
) -> FeatureStatistics | None:
    if outputs[0].scene_features is None:
        return None
    return fit_feature_statistics(
        np.array([output.scene_features for output in outputs], float),
        sequences(frames),
        sample_weights(frames, np.arange(len(frames))),
    )


def _size_priors(
    detector: Detector, frames: Sequence[LabelledFrame], given: Mapping[str, SizePrior]
) -> dict[str, SizePrior]:
    """For each class take the given prior, or else the present, the frames' or a published one."""
    classes = detector.model.classes
    published = stated_size_priors(classes)
    present = detector.calibration.size_priors
    present = {name: prior for name, prior in present.items() if prior != published.get(name)}
    from_frames = fit_size_priors([frame.objects for frame in frames], classes)
    return {**published, **from_frames, **present, **given}
