"""Which anchors learn which object. N mosaics have G labels and A anchors each, for C classes."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from udet_ros.training.mosaics import CELL, Batch

_ANCHORS_PER_OBJECT = 11
_MIN_REACH_PX = 6.0
"""How far from its centre an object always reaches, so that a thin one has anchors too."""

_UNLABELLED_LIKELIHOOD = 0.9
"""P(no label | a class that the set lacks). At 1, such a class would be a free answer to any hard
background. This costs a real object of that class only 0.1 nat."""

_SSD_OVERLAP = 0.5
_NEGATIVES_PER_POSITIVE = 3


class Targets(NamedTuple):
    """What each anchor should predict."""

    weights: Tensor
    """N x A: the target probability of the anchor's object. Zero for background."""
    label: Tensor
    """N x (C + 1) x A: P(that object's label | class), background last."""
    no_label: Tensor
    """N x (C + 1) x A: P(no label here | class). All ones where the anchor is ignored."""
    boxes: Tensor
    """N x 4 x A corners in pixels. Meaningful where `weights` is above zero."""
    label_scales: Tensor
    """N x 4 x A: the noise of those corners, in pixels."""


def assign(
    matching: Literal["task_aligned", "ssd"],
    anchors: Tensor,
    probabilities: Tensor,
    boxes: Tensor,
    batch: Batch,
) -> Targets:
    """Choose each anchor's target.

    Args:
        matching: The rule, as `Recipe.matching` names it.
        anchors: 4 x A corners in pixels.
        probabilities: N x (C + 1) x A, predicted.
        boxes: N x 4 x A predicted corners.
        batch: The labels.
    """
    centres = (anchors[:2] + anchors[2:]) / 2
    column, row = (centres / CELL).long()
    possible = batch.no_label[:, :, row, column]
    no_label = possible.float()
    no_label[:, :-1] *= torch.where(possible.all(dim=1, keepdim=True), 1, _UNLABELLED_LIKELIHOOD)
    if matching == "ssd":
        owners, weights = _match_overlaps(anchors, batch)
        no_label = _mine_negatives(no_label, probabilities, weights)
    else:
        owners, weights = _align_tasks(centres, probabilities, boxes, batch)

    def of_owner(values: Tensor) -> Tensor:
        return values.mT.take_along_dim(owners[:, None], dim=2)

    # Where the object is known, the alternative to it is true background.
    background = torch.zeros_like(no_label)
    background[:, -1] = 1
    return Targets(
        weights=weights,
        label=of_owner(batch.likelihoods),
        no_label=torch.where(weights[:, None] > 0, background, no_label),
        boxes=of_owner(batch.boxes),
        label_scales=of_owner(batch.scales),
    )


def overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the intersections and unions, in pixels squared, of ... x 4 x A boxes."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        width, height = (high - low).clamp(min=0).unbind(dim=-2)
        return width * height

    (first_low, first_high), (low, high) = first.chunk(2, dim=-2), second.chunk(2, dim=-2)
    intersection = area(torch.maximum(first_low, low), torch.minimum(first_high, high))
    union = area(first_low, first_high) + area(low, high) - intersection
    return intersection, union.clamp(min=1e-3)


def _align_tasks(
    centres: Tensor, probabilities: Tensor, boxes: Tensor, batch: Batch
) -> tuple[Tensor, Tensor]:
    """Let each object train the anchors inside it that already predict it best (Feng et al.).

    An anchor's fitness is sqrt(P(label)) IoU^6. The fittest aims at the best IoU that the object's
    anchors reach, and the others at less, in proportion. Returns N x A label indices and weights.
    """
    low, high = batch.boxes[..., None].chunk(2, dim=2)
    reach = ((high - low) / 2).clamp(min=_MIN_REACH_PX)
    inside = ((centres - (low + high) / 2).abs() < reach).all(dim=2)
    intersection, union = overlaps(batch.boxes[..., None], boxes[:, None])
    ious = intersection / union * inside  # N x G x A. Padding has no area, so it stays zero.
    fitness = (batch.likelihoods @ probabilities).sqrt() * ious**6
    chosen = fitness.topk(_ANCHORS_PER_OBJECT, dim=2).indices
    ious = ious * torch.zeros_like(ious).scatter_(2, chosen, 1)
    owners = ious.argmax(dim=1)
    ious = ious * torch.zeros_like(ious).scatter_(1, owners[:, None], 1)
    fitness = fitness * (ious > 0)
    shares = fitness / fitness.amax(dim=2, keepdim=True).clamp(min=1e-20)
    return owners, (shares * ious.amax(dim=2, keepdim=True)).sum(dim=1)


def _match_overlaps(anchors: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Match as the original SSD does: each object's best anchor, and any over an IoU of 0.5."""
    intersection, union = overlaps(batch.boxes[..., None], anchors)
    ious = intersection / union
    highest, best = ious.max(dim=2, keepdim=True)
    ious = ious.scatter(2, best, (highest > 0).float())
    highest, owners = ious.max(dim=1)
    return owners, (highest >= _SSD_OVERLAP).float()


def _mine_negatives(no_label: Tensor, probabilities: Tensor, weights: Tensor) -> Tensor:
    """Ignore all but the hardest background anchors, three for each positive one."""
    hardness = (1 - (no_label * probabilities).sum(dim=1)).masked_fill(weights > 0, -1)
    ranks = hardness.argsort(dim=1, descending=True).argsort(dim=1)
    mined = ranks < _NEGATIVES_PER_POSITIVE * weights.sum(dim=1, keepdim=True)
    return torch.where(mined[:, None], no_label, 1)
