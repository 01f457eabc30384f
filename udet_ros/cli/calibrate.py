"""`udet calibrate`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field, PositiveFloat

from udet_ros.cli import options as shared
from udet_ros.settings import Settings
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import read_yaml, refuse_existing
from udet_ros.utils.schema import Schema

if TYPE_CHECKING:
    from udet_ros.models.ssd.file import Model
    from udet_ros.structures.calibration import SizePrior

_log = logging.getLogger(__name__)


class _Sizes(Schema):
    sizes: dict[str, tuple[PositiveFloat, PositiveFloat, PositiveFloat]] = Field(min_length=1)


def register(commands: shared.Commands) -> None:
    """Add the command."""
    parser = shared.add_command(
        commands,
        "calibrate",
        run,
        "--data my_camera/data.yaml --split val --out my_camera.safetensors",
        "--model mine.safetensors --data road.yaml --out mine_calibrated.safetensors",
        "--model yolo11n.onnx --data my_camera/data.yaml --out yolo11n.safetensors",
        "--model raw.safetensors --data kitti --sizes kitti/training/label_2 --out new.safetensors",
    )
    shared.add_data(parser, "calib")
    parser.add_argument("--out", type=Path, required=True, help="A new file, to give as --model.")
    parser.add_argument(
        "--sizes",
        type=Path,
        metavar="PATH",
        help="Object sizes: a folder of KITTI label files, or a YAML file with lines such as "
        "`Cone: [0.3, 0.7, 0.3]`, the width, height and length in metres.",
    )
    shared.add_detector(parser, ["device", "backend", "precision", "pixel_budget"])


def run(options: shared.Options) -> None:
    """Fit scores, covariances and scene trust to labelled frames, as a new file for --model."""
    from udet_ros.models.source import is_imported
    from udet_ros.models.ssd.file import Model

    if options.out.is_dir():
        raise UdetError(f"{options.out} is a folder; --out names the new file")
    refuse_existing(options.out)
    settings = Settings.checked(shared.given_fields(options, Settings), "options")
    if options.model and is_imported(options.model):
        _calibrate_imported(options, settings)
    else:
        model = Model.load(options.model)
        sizes = _read_sizes(options.sizes, model.classes)
        calibrated(model, options.data, options.split, settings, sizes).save(options.out)
    _log.info("wrote %s", options.out)


def calibrated(
    model: "Model", data: Path, name: str, settings: Settings, sizes: "dict[str, SizePrior]"
) -> "Model":
    """Calibrate on the named split, which the model must not have been trained on."""
    from udet_ros.calibration.ssd import calibrate_model
    from udet_ros.datasets.splits import check_labels, read_split, refuse_overlap

    split = read_split(data, name)
    check_labels(split, model.classes)
    trained_on = model.header.provenance.get("training_drives", ())
    refuse_overlap(split, name, trained_on, "the model's training frames")
    return calibrate_model(model, split.frames, settings, shared.progress, sizes)


def _calibrate_imported(options: shared.Options, settings: Settings) -> None:
    from udet_ros.calibration.calibrate import calibrate, require_frames
    from udet_ros.datasets.splits import check_labels, read_split
    from udet_ros.detector import Detector
    from udet_ros.evaluation.inference import infer_frames
    from udet_ros.models.imported.source import load_imported, save_calibration
    from udet_ros.models.source import IMPORTED_SUFFIXES

    if options.out.suffix.lower() in IMPORTED_SUFFIXES:
        raise UdetError(f"a calibration is not {options.out.suffix}; end --out in .safetensors")
    source, present = load_imported(options.model, settings)
    sizes = _read_sizes(options.sizes, source.classes)
    split = read_split(options.data, options.split)
    check_labels(split, source.classes)
    require_frames(split.frames)
    detector = Detector(source, present)
    outputs = infer_frames(detector, split.frames, shared.progress)
    fitted = calibrate(detector, split.frames, outputs, sizes, remove_bias=True)
    save_calibration(source, fitted, options.out)


def _read_sizes(path: Path | None, classes: Sequence[str]) -> "dict[str, SizePrior]":
    from udet_ros.calibration.positions import fit_size_priors, stated_size_priors
    from udet_ros.io.kitti import label_files, read_annotations

    if path is None:
        return {}
    if path.is_dir():
        return fit_size_priors([read_annotations(file) for file in label_files(path)], classes)
    stated = _Sizes.checked({"sizes": read_yaml(path)}, path).sizes
    if strays := {name.lower() for name in stated} - {name.lower() for name in classes}:
        raise UdetError(f"{path}: {', '.join(sorted(strays))} is not among {', '.join(classes)}")
    return stated_size_priors(classes, stated)
