"""Which anchors learn which object."""

from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import box_iou

from udet_ros.training.mosaics import Labels
from udet_ros.training.tiles import IGNORED

_ANCHORS_PER_OBJECT = 13
_MIN_REACH_PX = 6.0
"""How far from its centre an object always reaches, so that a thin one has anchors too."""

_SSD_OVERLAP = 0.5
_NEGATIVES_PER_POSITIVE = 3


class Targets(NamedTuple):
    """What each of A anchors should predict."""

    probabilities: Tensor
    """A x (C + 1), background last. A row is zero where the anchor is ignored."""
    boxes: Tensor
    """A x 4 corners in pixels. Meaningful where `weights` is above zero."""
    label_scales: Tensor
    """A x 4: the noise of those corners, in pixels."""
    weights: Tensor
    """A: the target probability of the anchor's object. Zero for background."""


def align_tasks(anchors: Tensor, probabilities: Tensor, boxes: Tensor, labels: Labels) -> Targets:
    """Let each object train the anchors that already predict it best, toward their IoU.

    Args:
        anchors: A x 4 corners in pixels.
        probabilities: A x (C + 1) predicted class probabilities.
        boxes: A x 4 predicted corners.
        labels: One image's labels.
    """
    objects, inside, ignored = _regions(anchors, labels)
    if not len(objects.classes):
        return _background(probabilities, ignored)
    overlaps = box_iou(objects.boxes, boxes).nan_to_num().clamp(0, 1) * inside
    fitness = probabilities.T[objects.classes].sqrt() * overlaps**6
    best = fitness.topk(_ANCHORS_PER_OBJECT, dim=1).indices
    overlaps = overlaps * torch.zeros_like(overlaps).scatter_(1, best, 1)
    owners = overlaps.max(dim=0).indices
    overlaps = overlaps * torch.zeros_like(overlaps).scatter_(0, owners[None], 1)
    fitness = fitness * (overlaps > 0)
    # An object's best anchor aims at the best IoU reached, and its others at less.
    share = fitness / fitness.amax(dim=1, keepdim=True).clamp(min=1e-20)
    weights = (share * overlaps.amax(dim=1, keepdim=True)).sum(dim=0)
    return _targets(probabilities, objects, owners, weights, ignored)


def match_overlaps(anchors: Tensor, probabilities: Tensor, labels: Labels) -> Targets:
    """Match as the original SSD does, with hard negative mining. Shapes are as above."""
    objects, _, ignored = _regions(anchors, labels)
    if not len(objects.classes):
        return _background(probabilities, torch.ones_like(ignored))
    overlaps = box_iou(objects.boxes, anchors)
    overlaps.scatter_(1, overlaps.argmax(dim=1, keepdim=True), 1)
    best, owners = overlaps.max(dim=0)
    positive = best >= _SSD_OVERLAP
    hardness = (1 - probabilities[:, -1]).masked_fill(positive | ignored, -1)
    count = min(_NEGATIVES_PER_POSITIVE * int(positive.sum()), len(anchors))
    unmined = torch.ones_like(ignored).scatter_(0, hardness.topk(count).indices, False)
    return _targets(probabilities, objects, owners, positive.float(), ignored | unmined)


def _regions(anchors: Tensor, labels: Labels) -> tuple[Labels, Tensor, Tensor]:
    """Return the G objects, G x A marks of the anchors in each, and A marks of ignored anchors."""
    x, y = ((anchors[:, :2] + anchors[:, 2:]) / 2).T.contiguous()
    reach = ((labels.boxes[:, 2:] - labels.boxes[:, :2]) / 2).clamp(min=_MIN_REACH_PX)
    middles = (labels.boxes[:, :2] + labels.boxes[:, 2:]) / 2
    inside = ((x - middles[:, :1]).abs() < reach[:, :1]) & (
        (y - middles[:, 1:]).abs() < reach[:, 1:]
    )
    real = labels.classes != IGNORED
    return Labels(*(part[real] for part in labels)), inside[real], inside[~real].any(dim=0)


def _background(like: Tensor, ignored: Tensor) -> Targets:
    wanted, unused = torch.zeros_like(like), like.new_zeros(len(like), 4)
    wanted[:, -1] = ~ignored
    return Targets(wanted, unused, unused, unused[:, 0])


def _targets(
    like: Tensor, objects: Labels, owners: Tensor, weights: Tensor, ignored: Tensor
) -> Targets:
    wanted = torch.zeros_like(like).scatter_(1, objects.classes[owners, None], weights[:, None])
    wanted[:, -1] = (1 - weights) * (~ignored | (weights > 0))
    return Targets(wanted, objects.boxes[owners], objects.scales[owners], weights)
