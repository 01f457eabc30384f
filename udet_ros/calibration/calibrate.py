"""Calibrating a model on labelled frames: int8, every method, scene trust and positions."""

import logging
from collections.abc import Sequence

import numpy as np

from udet_ros.backends.devices import Runtime
from udet_ros.calibration.detections import fit_method
from udet_ros.calibration.ood import fit_familiarity
from udet_ros.calibration.positions import fit_ranges, fit_size_priors
from udet_ros.datasets.frames import LabelledFrame, Split
from udet_ros.detector import Detector, RawOutput
from udet_ros.evaluation.inference import Progress, observe_all
from udet_ros.evaluation.positions import locate_hits
from udet_ros.evaluation.result import Run
from udet_ros.io.images import read_image
from udet_ros.models.ssd.file import Model
from udet_ros.models.ssd.network import Network
from udet_ros.models.ssd.quantization import measure_inputs
from udet_ros.settings import Settings
from udet_ros.structures.annotations import Annotations
from udet_ros.structures.calibration import Calibration
from udet_ros.utils.errors import UdetError

_log = logging.getLogger(__name__)

MIN_FRAMES = 50
MAX_INT8_LOSS = 1.0
"""Points of AP. A model that loses more on the calibration frames stays in float."""
_RANGE_FRAMES = 32


def calibrate(
    model: Model,
    split: Split,
    settings: Settings,
    progress: Progress,
    size_labels: Sequence[Annotations] = (),
) -> Model:
    """Return the model with a new calibration, fitted to the back end that `settings` choose.

    Size priors are fitted to `size_labels`. Without them the model keeps those that it has, and
    the frames' own labels fill in missing classes.
    """
    frames = split.frames
    if len(frames) < MIN_FRAMES:
        raise UdetError(
            f"too few frames to calibrate: {len(frames)}, and at least {MIN_FRAMES} are needed"
        )
    model, seen = _try_int8(model, frames, settings, progress)
    priors = fit_size_priors([frame.objects for frame in frames], model.classes)
    priors |= (
        fit_size_priors(size_labels, model.classes)
        if size_labels
        else model.header.calibration.size_priors
    )
    record = {"calibration_frames": len(frames), "calibration_drives": split.drives}
    detector = Detector.of(model, settings)
    calibration = Calibration(
        methods={name: fit_method(name, frames, seen, model.classes) for name in detector.methods},
        feature_statistics=fit_familiarity(
            np.array([evidence.scene_features for evidence in seen], float),
            [frame.drive for frame in frames],
        ),
        size_priors=priors,
        provenance=record,
    )
    uncorrected = Detector(detector.model, calibration, settings)
    if ranges := fit_ranges(locate_hits(uncorrected, frames, seen)):
        return model.updated(calibration=calibration.updated(ranges=ranges))
    _log.warning("too few labels have a position in metres, so that calibration stays as it was")
    return model.updated(calibration=calibration.updated(ranges=model.header.calibration.ranges))


def _try_int8(
    model: Model, frames: Sequence[LabelledFrame], settings: Settings, progress: Progress
) -> tuple[Model, list[RawOutput]]:
    """Quantise the model if that keeps its AP. Also return what it then sees in each frame."""

    def run(candidate: Model, chosen: Settings) -> tuple[list[RawOutput], float]:
        detector = Detector.of(candidate, chosen).tuned(min_score=0)
        seen = observe_all(detector, frames, progress, detector.model.backend)
        return seen, Run(frames, [detector.postprocess(evidence) for evidence in seen]).pooled_ap()

    plain = model.updated(int8={}, calibration=model.header.calibration.updated(methods={}))
    seen, reference = run(plain, settings)
    on_cpu = settings.model_copy(update={"device": "cpu"})
    sample = list(zip(frames, seen, strict=True))[:: max(len(frames) // _RANGE_FRAMES, 1)]
    canvases = [evidence.letterbox.placed(read_image(frame.image)) for frame, evidence in sample]
    rounded = plain.updated(int8=measure_inputs(Network.of(plain), canvases))
    if Runtime.choose(on_cpu, allow_int8=True).precision != "int8":
        return plain, seen
    rounded_seen, score = run(rounded, on_cpu)
    kept = reference - score <= MAX_INT8_LOSS
    verdict = "CPUs will run int8" if kept else "CPUs will run float32"
    _log.info("AP is %.1f in float and %.1f in int8, so %s", reference, score, verdict)
    return (rounded, rounded_seen) if kept else (plain, seen)
