"""Calibrating one of our SSD model files: first its int8 ranges, then what any source needs."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from udet_ros.backends.devices import Runtime
from udet_ros.calibration.calibrate import calibrate, require_frames
from udet_ros.datasets.frames import LabelledFrame
from udet_ros.detector import Detector, RawOutput
from udet_ros.evaluation.inference import Progress, by_dataset, infer_frames, spread, uncut_results
from udet_ros.evaluation.result import EvaluationResult
from udet_ros.io.images import read_image
from udet_ros.models.ssd.file import Model
from udet_ros.models.ssd.network import Network
from udet_ros.models.ssd.quantization import measure_inputs
from udet_ros.settings import Settings
from udet_ros.structures.calibration import SizePrior

_log = logging.getLogger(__name__)

MAX_INT8_LOSS = 1.0
"""Points of AP. A model that loses more on the calibration frames stays in float."""
_RANGE_FRAMES = 32
"""From each data set, to measure the range of each layer's input."""


def calibrate_model(
    model: Model,
    frames: Sequence[LabelledFrame],
    settings: Settings,
    progress: Progress,
    sizes: Mapping[str, SizePrior],
) -> Model:
    """Return the model with a new calibration, fitted to what the settings' device runs.

    With `auto` that is a CPU, whose int8 has the larger errors.
    """
    require_frames(frames)
    quantised, outputs = _quantise_if_accurate(model, frames, settings, progress)
    calibration = calibrate(Detector.of(quantised, settings), frames, outputs, sizes)
    return quantised.updated(calibration=calibration)


def _quantise_if_accurate(
    model: Model, frames: Sequence[LabelledFrame], settings: Settings, progress: Progress
) -> tuple[Model, list[RawOutput]]:
    """Return the model in int8 if that keeps its AP, or else in float; and its outputs."""
    plain = model.updated(int8={}, calibration=model.header.calibration.updated(methods={}))
    detector = Detector.of(plain, settings)
    outputs = infer_frames(detector, frames, progress)
    on_cpu = settings.model_copy(update={"device": "cpu"})
    if Runtime.choose(on_cpu, allow_int8=True).precision != "int8":
        return plain, outputs

    inputs = [
        outputs[index].letterbox.placed(read_image(frames[index].image))
        for indices in by_dataset(frames).values()
        for index in spread(indices, _RANGE_FRAMES)
    ]
    quantised = plain.updated(int8=measure_inputs(Network.of(plain), inputs))
    int8_detector = Detector.of(quantised, on_cpu)
    int8_outputs = infer_frames(int8_detector, frames, progress)
    float_ap = _weighted_ap(detector, frames, outputs)
    int8_ap = _weighted_ap(int8_detector, frames, int8_outputs)
    accurate = float_ap - int8_ap <= MAX_INT8_LOSS
    precision = "int8" if accurate else "float32"
    _log.info(
        "AP is %.1f in float and %.1f in int8, so CPUs will run %s", float_ap, int8_ap, precision
    )
    if not accurate:
        return plain, outputs
    if settings.device.startswith("cuda"):
        _log.info(
            "fitting to %s; on a CPU, error bars will be a little small", detector.model.backend
        )
        return quantised, outputs
    return quantised, int8_outputs


def _weighted_ap(
    detector: Detector, frames: Sequence[LabelledFrame], outputs: Sequence[RawOutput]
) -> float:
    """Return the mean of each data set's pooled AP, by the sets' weights."""
    values, weights = [], []
    for indices in by_dataset(frames).values():
        results = uncut_results(detector, (outputs[index] for index in indices))
        values.append(EvaluationResult([frames[index] for index in indices], results).pooled_ap())
        weights.append(frames[indices[0]].dataset.weight)
    return float(np.average(values, weights=weights))
