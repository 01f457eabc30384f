"""The training loop."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from udet_ros import __version__
from udet_ros.datasets.frames import Split
from udet_ros.models.ssd.anchors import make_anchors
from udet_ros.models.ssd.file import SUPERSEDED, Header, Model
from udet_ros.models.ssd.network import Network, as_numpy
from udet_ros.structures.calibration import Calibration
from udet_ros.training.distributed import DistributedContext
from udet_ros.training.losses import detection_losses
from udet_ros.training.mosaics import Labels, Mosaics, Sample, stacked
from udet_ros.training.optimisers import learning_rate
from udet_ros.training.precision import exempt_slow_layers, has_bfloat16
from udet_ros.training.recipe import Recipe
from udet_ros.training.starting import first_network
from udet_ros.training.state import State, read_checkpoint
from udet_ros.utils.errors import UdetError

_CHECKPOINT_EVERY_S = 60
_MAX_LOADERS = 14


def train(
    split: Split,
    recipe: Recipe,
    checkpoint: Path,
    member: DistributedContext,
    report: Callable[[int, dict[str, float]], None],
    start: Model | None = None,
) -> Model:
    """Train an uncalibrated model, from `start` if given, resuming from `checkpoint` if it exists.

    `report` gets the number of finished steps and the last one's losses.
    """
    parent, device = _parent(split, start, checkpoint) if start else None, member.device
    mosaics = Mosaics(split.frames, recipe)
    network = (
        Network(recipe.architecture)
        if checkpoint.exists()
        else first_network(recipe, mosaics, start)
    )
    state = State(network, recipe, _digest(split, parent), device, checkpoint)
    member.agree(state.step)
    if device.type == "cpu":
        exempt_slow_layers(network)
    forward = DistributedDataParallel(network) if member.size > 1 else network
    anchors = make_anchors(recipe.architecture, recipe.crop_height, recipe.crop_width).to(device)
    weights, saved_at = list(network.parameters()), time.monotonic()
    for batch in _batches(mosaics, recipe, state.step, member):
        torch.manual_seed(recipe.seed * recipe.steps + state.step)
        images = stacked(batch, device)
        labels = [Labels(*(part.to(device) for part in sample.labels)) for sample in batch]
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
            predictions = forward(images)
        losses = detection_losses(predictions, anchors, labels, recipe)
        network.zero_grad()
        torch.autograd.backward(list(losses.values()))
        norm = torch.nn.utils.clip_grad_norm_(weights, recipe.gradient_clip, foreach=True)
        if not norm.isfinite():
            raise UdetError(f"training diverged at step {state.step}; lower learning_rate")
        for optimiser in state.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["share"] * learning_rate(recipe, state.step)
            optimiser.step()
        state.finish_step(norm.item())
        due = time.monotonic() - saved_at > _CHECKPOINT_EVERY_S or state.step == recipe.steps
        if due and member.leads:
            state.save()
            saved_at = time.monotonic()
        report(state.step, {name: loss.item() for name, loss in losses.items()})
    return Model(_header(split, recipe, state, start, parent), as_numpy(state.average.state_dict()))


def _digest(split: Split, parent: str | None) -> str:
    inputs = [frame.name for frame in split.frames] + ([parent] if parent else [])
    return hashlib.sha256(" ".join(inputs).encode()).hexdigest()


def _parent(split: Split, start: Model, checkpoint: Path) -> str:
    """Return the digest of `start`, or of the superseded model that the checkpoint began from."""
    stored = read_checkpoint(checkpoint)[0]["frames"] if checkpoint.exists() else None
    return next((old for old in SUPERSEDED if _digest(split, old) == stored), start.digest)


def _batches(
    mosaics: Mosaics, recipe: Recipe, step: int, member: DistributedContext
) -> Iterator[list[Sample]]:
    """Yield this process's share of each batch from `step` on."""
    size = recipe.batch_size
    if size % member.size:
        raise UdetError(f"batch_size {size} cannot be shared among {member.size} processes")
    cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    yield from DataLoader(
        mosaics,
        size // member.size,
        sampler=range(step * size + member.rank, recipe.steps * size, member.size),
        collate_fn=list,
        # On a CPU, loaders would only take cores from the network.
        num_workers=0 if member.device.type == "cpu" else min(cores, _MAX_LOADERS),
    )


def _header(
    split: Split, recipe: Recipe, state: State, start: Model | None, parent: str | None
) -> Header:
    before = start.header if start else Header(architecture=recipe.architecture)
    median, tail = np.percentile(state.gradient_norms[recipe.steps // 2 :], [50, 99])
    provenance = {
        "udet_ros": __version__,
        "torch": str(torch.__version__),
        "recipe": recipe.model_dump(mode="json"),
        "fine_tuned_from": parent,
        "training_frames": len(split.frames),
        "training_drives": sorted({*split.drives, *before.provenance.get("training_drives", ())}),
        "late_gradient_norms": {"median": float(median), "p99": float(tail)},
    }
    priors = {name.lower(): prior for name, prior in before.calibration.size_priors.items()}
    return Header(
        architecture=recipe.architecture,
        calibration=Calibration(
            size_priors={
                n: priors[n.lower()] for n in recipe.architecture.classes if n.lower() in priors
            },
            ranges=before.calibration.ranges,
        ),
        provenance=provenance,
    )
