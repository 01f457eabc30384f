"""Each box loss on one short, equal budget, scored on the calibration frames."""

from argparse import Namespace

import torch

from udet_ros import Detector
from udet_ros.backends.devices import choose_device
from udet_ros.calibration.detections import fit_method
from udet_ros.datasets.splits import read_split
from udet_ros.evaluation.inference import uncut_results
from udet_ros.evaluation.matching import match_frames
from udet_ros.evaluation.metrics import nll_gain
from udet_ros.evaluation.result import ap_table
from udet_ros.io.images import read_image
from udet_ros.models.ssd.file import Model
from udet_ros.settings import Settings
from udet_ros.structures.calibration import Calibration
from udet_ros.training.distributed import DistributedContext
from udet_ros.training.loop import train
from udet_ros.training.recipe import Recipe

RUNS: dict[str, dict[str, object]] = {
    "smooth_l1": {"box_loss": "smooth_l1", "architecture": {"variances": False}},
    "eq1": {"box_loss": "eq1"},
    "eq2": {"box_loss": "eq2"},
    "laplace_nll": {"box_loss": "laplace_nll"},
    "laplace_kl": {"box_loss": "laplace_kl"},
    "laplace_kl_heuristic": {},
    "seed1": {"seed": 1},
}
"""The last repeats the one before it with another seed, to show the noise."""

_PLAIN: dict[str, object] = {"pasted": 0, "drop_path": 0, "backbone_rate": 1}
"""Runs this short cannot overfit, so they need nothing that holds learning back."""


def run(options: Namespace) -> None:
    """Train what `--runs` lacks, and print a Markdown table. `val` is left alone."""
    training, held = (read_split(options.data / "kitti", name) for name in ("train", "calib"))
    member = DistributedContext(torch.device(choose_device("auto")[0]))
    print(
        "| Run | Car | Pedestrian | Cyclist | Van, Truck, Tram | NLL gain | Gradient p99 / median |"
    )
    for name, changes in RUNS.items():
        path, recipe = options.runs / name / "model.safetensors", _PLAIN | changes
        recipe["steps"] = options.steps
        if not path.exists():
            checkpoint = path.with_stem("checkpoint")
            train(training, Recipe.checked(recipe, name), checkpoint, member, lambda *_: None).save(
                path
            )
        model = Model.load(path)
        raw = Detector.of(model, Settings())
        method = raw.methods[0]
        outputs = [raw.infer(read_image(frame.image)) for frame in held.frames]
        fitted = {method: fit_method(method, held.frames, outputs, model.classes)}
        detector = Detector(raw.model, Calibration(methods=fitted), Settings(method=method))
        results = uncut_results(detector, outputs)
        matched = match_frames(
            [result.detections for result in results], held.frames, model.classes
        )
        aps = {
            key: levels["moderate"]["ap40"]
            for key, levels in ap_table(held.frames, results).items()
        }
        rare = (aps["Van"] + aps["Truck"] + aps["Tram"]) / 3
        norms = model.header.provenance["late_gradient_norms"]
        print(
            f"| {name} | {aps['Car']:.1f} | {aps['Pedestrian']:.1f} | {aps['Cyclist']:.1f} "
            f"| {rare:.1f} | {nll_gain(matched.confident_true_positives()):.3f} "
            f"| {norms['p99'] / norms['median']:.2f} |",
            flush=True,
        )
