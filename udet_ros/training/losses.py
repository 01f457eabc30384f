"""A batch's loss: classes, box overlap and box edges."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import generalized_box_iou_loss

from udet_ros.model.coding import decode_boxes, deviation_units
from udet_ros.model.network import Predictions
from udet_ros.training.assignment import Targets, align_tasks, match_overlaps
from udet_ros.training.box_losses import edge_loss
from udet_ros.training.mosaics import Labels
from udet_ros.training.recipe import Recipe

_SAMPLED_PER_IMAGE = 192
"""Anchors that take the sampled class loss: the objects', then the hardest of the rest."""

_EDGE_WEIGHT = 0.5
"""At a typical error, this pulls an edge about as hard as the default overlap term does."""


def sampled_log_probabilities(logits: Tensor, log_variances: Tensor, samples: int) -> Tensor:
    """Return the log of the mean softmax of K x C logits under Gaussian noise (Eqs. 3 and 4)."""
    # Classes lead and draws trail, which vectorises; anchors share their draws.
    noise = torch.randn(logits.shape[1], 1, samples, device=logits.device)
    drawn = logits.T[..., None] + noise * (log_variances.T[..., None] / 2).exp()
    return (drawn.log_softmax(dim=0).logsumexp(dim=2) - math.log(samples)).T


def detection_losses(
    predictions: Predictions, anchors: Tensor, labels: Sequence[Labels], recipe: Recipe
) -> dict[str, Tensor]:
    """Return the weighted loss terms by name. `anchors` is 4 x A."""
    corners = decode_boxes(predictions.offsets, anchors)
    plain = predictions.logits.log_softmax(dim=1)
    assigned = [
        match_overlaps(anchors.T, chances.T, truth)
        if recipe.matching == "ssd"
        else align_tasks(anchors.T, chances.T, boxes.T, truth)
        for chances, boxes, truth in zip(
            plain.detach().exp(), corners.detach(), labels, strict=True
        )
    ]
    targets = Targets(*map(torch.stack, zip(*assigned, strict=True)))
    positive, total_weight = targets.weights > 0, targets.weights.sum().clamp(min=1)

    entropies = -(targets.probabilities * plain.mT).sum(dim=2)
    class_loss = entropies.sum()
    if recipe.architecture.variances:
        # The rest are plain background, where logit noise would change next to nothing.
        hardest = (entropies.detach() + positive).topk(_SAMPLED_PER_IMAGE, dim=1).indices
        hard = torch.zeros_like(positive).scatter_(1, hardest, True)
        sampled = sampled_log_probabilities(
            predictions.logits.mT[hard],
            predictions.logit_log_variances.mT[hard],
            recipe.logit_samples,
        )
        class_loss = (entropies * ~hard).sum() - (targets.probabilities[hard] * sampled).sum()

    weights = targets.weights[positive] / total_weight
    found, true = corners.mT[positive], targets.boxes[positive]
    units = deviation_units(found.detach().T).T
    edges = edge_loss(
        recipe.box_loss,
        (found - true) / units,
        predictions.box_log_variances.mT[positive],
        targets.label_scales[positive] / units,
    )
    return {
        "class": class_loss / total_weight,
        "overlap": recipe.overlap_weight * (weights * generalized_box_iou_loss(found, true)).sum(),
        "edges": _EDGE_WEIGHT * (weights * edges.mean(dim=1)).sum(),
    }
