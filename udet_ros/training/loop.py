"""The training loop."""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

from udet_ros import __version__
from udet_ros.errors import UdetError
from udet_ros.io.labelled import LabelledFrame
from udet_ros.model.anchors import make_anchors
from udet_ros.model.file import Header, Model
from udet_ros.model.network import as_numpy
from udet_ros.training.losses import detection_losses
from udet_ros.training.mosaics import Labels, Mosaics
from udet_ros.training.optimisers import learning_rate
from udet_ros.training.precision import exempt_slow_layers, has_bfloat16
from udet_ros.training.recipe import Recipe
from udet_ros.training.state import State

_CHECKPOINT_EVERY_S = 60
_MAX_LOADERS = 14


def train(
    frames: Sequence[LabelledFrame],
    recipe: Recipe,
    checkpoint: Path,
    device: torch.device,
    report: Callable[[int, dict[str, float]], None],
) -> Model:
    """Train an uncalibrated model, resuming from `checkpoint` if it exists.

    `report` gets the number of finished steps and the last one's losses.
    """
    digest = hashlib.sha256(" ".join(frame.name for frame in frames).encode()).hexdigest()
    mosaics, state = Mosaics(frames, recipe), State(recipe, digest, device, checkpoint)
    if device.type == "cpu":
        exempt_slow_layers(state.network)
    anchors = make_anchors(recipe.architecture, recipe.crop_height, recipe.crop_width).to(device)
    batches = DataLoader(
        mosaics,
        recipe.batch_size,
        sampler=range(state.step * recipe.batch_size, recipe.steps * recipe.batch_size),
        collate_fn=list,
        # On a CPU, loaders would only take cores from the network.
        num_workers=0 if device.type == "cpu" else min(os.cpu_count() or 1, _MAX_LOADERS),
    )
    weights, saved_at = list(state.network.parameters()), time.monotonic()
    for batch in batches:
        torch.manual_seed(recipe.seed * recipe.steps + state.step)
        images = torch.stack([sample.image for sample in batch]).to(device).permute(0, 3, 1, 2)
        labels = [Labels(*(part.to(device) for part in sample.labels)) for sample in batch]
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
            predictions = state.network(images.float())
        losses = detection_losses(predictions, anchors, labels, recipe)
        state.network.zero_grad()
        torch.autograd.backward(list(losses.values()))
        norm = torch.nn.utils.clip_grad_norm_(weights, recipe.gradient_clip, foreach=True)
        if not norm.isfinite():
            raise UdetError(f"training diverged at step {state.step}; lower learning_rate")
        for optimiser in state.optimisers:
            optimiser.param_groups[0]["lr"] = learning_rate(recipe, state.step)
            optimiser.step()
        state.finish_step(norm.item())
        if time.monotonic() - saved_at > _CHECKPOINT_EVERY_S or state.step == recipe.steps:
            state.save()
            saved_at = time.monotonic()
        report(state.step, {name: loss.item() for name, loss in losses.items()})

    median, tail = np.percentile(state.gradient_norms[recipe.steps // 2 :], [50, 99])
    provenance = {
        "udet_ros": __version__,
        "torch": str(torch.__version__),
        "recipe": recipe.model_dump(mode="json"),
        "training_frames": len(frames),
        "training_drives": sorted({frame.drive for frame in frames}),
        "late_gradient_norms": {"median": float(median), "p99": float(tail)},
    }
    header = Header(architecture=recipe.architecture, provenance=provenance)
    return Model(header, as_numpy(state.average.state_dict()))
