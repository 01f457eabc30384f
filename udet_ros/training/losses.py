"""A batch's loss: classes, box overlap and box edges."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import generalized_box_iou_loss

from udet_ros.models.ssd.anchors import decode_boxes, deviation_units
from udet_ros.models.ssd.network import Predictions
from udet_ros.training.assignment import Targets, align_tasks, match_overlaps
from udet_ros.training.box_losses import edge_loss
from udet_ros.training.mosaics import Labels
from udet_ros.training.recipe import Recipe

_SAMPLED_PER_IMAGE = 192
"""Anchors that take the sampled class loss: the objects', then the hardest of the rest."""

_EDGE_WEIGHT = 0.5
"""At a typical error, this pulls an edge about as hard as the default overlap term does."""


def sampled_class_loss(
    logits: Tensor, log_variances: Tensor, targets: Tensor, samples: int, votes: float = 1
) -> Tensor:
    """Return K losses of K x C logits under Gaussian noise, against K x C target probabilities.

    With one vote for one class this is minus the log of the paper's Eq. 4. One vote cannot tell
    noise from a middling probability, though. So a target may count as several votes on the same
    draw, and the noise then learns how much targets vary among anchors that look alike.
    """
    # Classes lead and draws trail, which vectorises; anchors share their draws.
    noise = torch.randn(logits.shape[1], 1, samples, device=logits.device)
    drawn = logits.T[..., None] + noise * (log_variances.T[..., None] / 2).exp()
    likelihoods = votes * (targets.T[..., None] * drawn.log_softmax(dim=0)).sum(dim=0)
    return (math.log(samples) - likelihoods.logsumexp(dim=1)) / votes


def _expected_log_probabilities(predictions: Predictions) -> Tensor:
    """Approximate Eq. 4 at every anchor, by damping each class's odds against background."""
    logits, variances = predictions.logits, predictions.logit_log_variances.exp()
    if variances.shape[1]:
        damping = (1 + math.pi / 8 * (variances + variances[:, -1:])).rsqrt()
        logits = (logits - logits[:, -1:]) * damping
    return logits.log_softmax(dim=1)


def detection_losses(
    predictions: Predictions, anchors: Tensor, labels: Sequence[Labels], recipe: Recipe
) -> dict[str, Tensor]:
    """Return the weighted loss terms by name. `anchors` is 4 x A."""
    corners = decode_boxes(predictions.offsets, anchors)
    plain = _expected_log_probabilities(predictions)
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
        # The rest are easy background, where the closed form will do.
        hardest = (entropies.detach() + positive).topk(_SAMPLED_PER_IMAGE, dim=1).indices
        hard = torch.zeros_like(positive).scatter_(1, hardest, True)
        sampled = sampled_class_loss(
            predictions.logits.mT[hard],
            predictions.logit_log_variances.mT[hard],
            targets.probabilities[hard],
            recipe.logit_samples,
            recipe.class_votes,
        )
        class_loss = (entropies * ~hard).sum() + sampled.sum()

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
