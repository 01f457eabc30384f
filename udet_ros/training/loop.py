"""The training loop."""

import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

from udet_ros import __version__
from udet_ros.datasets.frames import Split
from udet_ros.models.ssd.file import Header, Model
from udet_ros.models.ssd.network import Network, as_numpy
from udet_ros.structures.calibration import Calibration
from udet_ros.training.checkpoint import TrainingState
from udet_ros.training.distributed import DistributedContext
from udet_ros.training.gradients import Gradients, GraphedGradients
from udet_ros.training.initialization import first_network
from udet_ros.training.mosaics import Batch, Mosaics, collate
from udet_ros.training.optimizers import learning_rate
from udet_ros.training.recipe import Recipe
from udet_ros.utils.errors import UdetError

_CHECKPOINT_EVERY_S = 60
_MAX_LOADERS = 15


def train(
    split: Split,
    recipe: Recipe,
    checkpoint: Path,
    context: DistributedContext,
    report: Callable[[int, dict[str, float]], None],
    start: Model | None = None,
) -> Model:
    """Train an uncalibrated model, from `start` if given, resuming from `checkpoint` if it exists.

    `report` gets the number of finished steps and the last one's losses.
    """
    mosaics, device = Mosaics(split.frames, recipe), context.device
    if checkpoint.exists():
        network = Network(recipe.architecture)
    else:
        network = first_network(recipe, mosaics, start)
    names = [frame.name for frame in split.frames]
    state = TrainingState(network, recipe, names, start, device, checkpoint)
    context.check_same_step(state.step)
    if context.size > 1:
        gradients = Gradients(DistributedDataParallel(network), recipe, device)
    elif device.type == "cuda":
        gradients = GraphedGradients(network, recipe, device)
    else:
        gradients = Gradients(network, recipe, device)
    weights, saved_at = list(network.parameters()), time.monotonic()
    for batch in _batches(mosaics, recipe, state.step, context):
        torch.manual_seed(recipe.seed * recipe.steps + state.step)
        losses = gradients(batch)
        norm = torch.nn.utils.clip_grad_norm_(weights, recipe.gradient_clip, foreach=True)
        for optimiser in state.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["share"] * learning_rate(recipe, state.step)
            optimiser.step()
        if not math.isfinite(norm):
            raise UdetError(f"training diverged at step {state.step}; lower learning_rate")
        state.finish_step(norm.item())
        due = time.monotonic() - saved_at > _CHECKPOINT_EVERY_S or state.step == recipe.steps
        if due and context.is_main:
            state.save()
            saved_at = time.monotonic()
        report(state.step, {name: loss.item() for name, loss in losses.items()})
    return Model(_header(split, recipe, state, start), as_numpy(state.ema.state_dict()))


class LossLog:
    """Writes losses to `FOLDER/tensorboard`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "tensorboard"
        self._writer: SummaryWriter | None = None

    def add(self, step: int, losses: dict[str, float]) -> None:
        """Log a step. A resumed run hides the steps that it repeats."""
        self._writer = self._writer or SummaryWriter(self._folder, purge_step=step)
        for name, loss in losses.items():
            self._writer.add_scalar(f"loss/{name}", loss, step)

    def close(self) -> None:
        """Flush the log."""
        if self._writer:
            self._writer.close()


def _batches(
    mosaics: Mosaics, recipe: Recipe, step: int, context: DistributedContext
) -> Iterator[Batch]:
    """Yield this process's share of each batch from `step` on."""
    size = recipe.batch_size
    if size % context.size:
        raise UdetError(f"batch_size {size} cannot be shared among {context.size} processes")
    indices = range(step * size + context.rank, recipe.steps * size, context.size)
    if context.device.type == "cpu":  # Loaders would only take cores from the network.
        yield from DataLoader(mosaics, size // context.size, sampler=indices, collate_fn=collate)
        return
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    cv2.setNumThreads(0)  # Each loader has one core, and OpenCV's threads do not survive a fork.
    mosaics.tiles.preload(processes)
    yield from DataLoader(
        mosaics,
        size // context.size,
        sampler=indices,
        collate_fn=collate,
        num_workers=min(max(len(os.sched_getaffinity(0)) // processes - 1, 1), _MAX_LOADERS),
        multiprocessing_context="fork",  # They share the decoded frames.
        pin_memory=True,
    )


def _header(split: Split, recipe: Recipe, state: TrainingState, start: Model | None) -> Header:
    before = start.header if start else Header(architecture=recipe.architecture)
    median, tail = np.percentile(state.gradient_norms[recipe.steps // 2 :], [50, 99])
    provenance = {
        "udet_ros": __version__,
        "torch": str(torch.__version__),
        "recipe": recipe.model_dump(mode="json"),
        "fine_tuned_from": state.origin.start_digest,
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
