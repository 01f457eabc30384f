"""The training losses, in nats: classes, box overlap, box edges and the two maps.

For one box edge, e is its error, s the predicted log variance, v = exp(s), and b = sqrt(v / 2)
the scale of a Laplace distribution of that variance. All lengths are in units of
`anchors.deviation_units`. Equation numbers are those of Le et al. (2018).

No shape depends on the labels, so a GPU can replay the whole computation as one graph.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from udet_ros.models.ssd.anchors import decode_boxes, deviation_units
from udet_ros.models.ssd.network import Predictions
from udet_ros.training.assignment import Targets, assign, overlaps
from udet_ros.training.mosaics import Batch
from udet_ros.training.recipe import BoxLoss, Recipe

_SAMPLED_PER_IMAGE = 256
"""Anchors that take the sampled class loss: the objects', then the hardest of the rest."""

_EDGE_WEIGHT = 0.5
"""At a typical error, this pulls an edge about as hard as the default overlap term does."""
_COVERAGE_WEIGHT = 4.0
_VIEW_WEIGHT = 10.0
_IMPOSSIBLE = 1e-30


def detection_losses(
    predictions: Predictions, anchors: Tensor, batch: Batch, recipe: Recipe
) -> dict[str, Tensor]:
    """Return the weighted loss terms by name. `anchors` is 4 x A corners in pixels."""
    boxes = decode_boxes(predictions.offsets, anchors)
    log_probabilities = _expected_log_probabilities(predictions)
    with torch.no_grad():
        targets = assign(recipe.matching, anchors, log_probabilities.exp(), boxes, batch)
    total_weight = targets.weights.sum().clamp(min=1)
    weights = targets.weights / total_weight

    units = deviation_units(boxes.detach())
    edges = edge_loss(
        recipe.box_loss,
        (boxes - targets.boxes) / units,
        predictions.box_log_variances,
        targets.label_scales / units,
    )
    losses = {
        "class": _class_loss(predictions, log_probabilities, targets, recipe) / total_weight,
        "overlap": recipe.overlap_weight * (weights * giou_loss(boxes, targets.boxes)).sum(),
        "edges": _EDGE_WEIGHT * (weights * edges.mean(dim=1)).sum(),
    }
    if recipe.architecture.maps:
        losses["coverage"] = _COVERAGE_WEIGHT * map_loss(predictions.coverage, batch.coverage)
        losses["view"] = _VIEW_WEIGHT * map_loss(predictions.view, batch.view)
    return losses


def log_likelihood(log_probabilities: Tensor, targets: Targets) -> Tensor:
    """Return the N x A log likelihoods of the targets, given N x (C + 1) x A log probabilities.

    A label may stand for several classes, so P(label) = sum over c of P(label | c) p_c. An anchor
    of weight w counts w times for its object's label and 1 - w times for having none:

        w log P(label) + (1 - w) log P(no label)

    Further axes, such as draws, may trail A in all the arguments.
    """
    probabilities = log_probabilities.exp()
    labelled = (targets.label * probabilities).sum(dim=1).clamp(min=_IMPOSSIBLE).log()
    unlabelled = (targets.no_label * probabilities).sum(dim=1).clamp(min=_IMPOSSIBLE).log()
    return targets.weights * labelled + (1 - targets.weights) * unlabelled


def sampled_class_loss(
    logits: Tensor, log_variances: Tensor, targets: Targets, samples: int, votes: float = 1
) -> Tensor:
    """Return the N x A losses of N x (C + 1) x A logits under Gaussian noise.

        loss = -log(mean over draws of likelihood^votes) / votes

    With one vote this is minus the log of Eq. 4. One vote cannot tell noise from a middling
    probability, though. With several on the same draw, the noise learns how much targets vary
    among anchors that look alike.
    """
    noise = torch.randn(logits.shape[1], 1, samples, device=logits.device)  # Shared by anchors.
    drawn = logits[..., None] + noise * (log_variances[..., None] / 2).exp()
    per_draw = Targets(*(part[..., None] for part in targets))
    likelihoods = votes * log_likelihood(drawn.log_softmax(dim=1), per_draw)
    return (math.log(samples) - likelihoods.logsumexp(dim=-1)) / votes


def _class_loss(
    predictions: Predictions, log_probabilities: Tensor, targets: Targets, recipe: Recipe
) -> Tensor:
    """Sum the sampled loss over hard anchors, and its closed form over easy background."""
    closed_form = -log_likelihood(log_probabilities, targets)
    if not recipe.architecture.variances:
        return closed_form.sum()
    hardness = closed_form.detach() + (targets.weights > 0)
    hard = hardness.topk(min(_SAMPLED_PER_IMAGE, hardness.shape[1]), dim=1).indices

    def at_hard(values: Tensor) -> Tensor:
        return values.take_along_dim(hard if values.ndim == 2 else hard[:, None], dim=-1)

    sampled = sampled_class_loss(
        at_hard(predictions.logits),
        at_hard(predictions.logit_log_variances),
        Targets(*map(at_hard, targets)),
        recipe.logit_samples,
        recipe.class_votes,
    )
    return closed_form.scatter(1, hard, sampled).sum()


def _expected_log_probabilities(predictions: Predictions) -> Tensor:
    """Approximate Eq. 4: noise divides a class's log odds by sqrt(1 + pi / 8 (v_c + v_bg))."""
    logits, variances = predictions.logits, predictions.logit_log_variances.exp()
    if variances.shape[1]:
        damping = (1 + math.pi / 8 * (variances + variances[:, -1:])).rsqrt()
        logits = (logits - logits[:, -1:]) * damping
    return logits.log_softmax(dim=1)


def giou_loss(boxes: Tensor, labels: Tensor) -> Tensor:
    """Return 1 - IoU + (hull - union) / hull, N x A, for N x 4 x A corners."""
    intersection, union = overlaps(boxes, labels)
    sides = torch.maximum(boxes[:, 2:], labels[:, 2:]) - torch.minimum(boxes[:, :2], labels[:, :2])
    hull = (sides[:, 0] * sides[:, 1]).clamp(min=1)
    return 2 - intersection / union - union / hull


def map_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the mean binary cross entropy of a map. A negative target is unknown."""
    return functional.binary_cross_entropy_with_logits(
        logits, targets.clamp(min=0), weight=(targets >= 0).float()
    )


def smooth_l1(errors: Tensor) -> Tensor:
    """Return the ordinary SSD's loss: e^2 / 2 where |e| < 1, and |e| - 1/2 beyond."""
    return functional.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none")


def gaussian_nll(errors: Tensor, log_variances: Tensor) -> Tensor:
    """Return Eq. 1, a Gaussian's negative log density without its constant: (e^2 / v + s) / 2."""
    return (errors.square() * (-log_variances).exp() + log_variances) / 2


def published_attenuation(errors: Tensor, log_variances: Tensor) -> Tensor:
    """Return Eq. 2: (smooth_l1(e) / v + v) / 2. Its best v is the root of the mean smooth L1."""
    return (smooth_l1(errors) * (-log_variances).exp() + log_variances.exp()) / 2


def laplace_nll(errors: Tensor, log_variances: Tensor) -> Tensor:
    """Return a Laplace distribution's negative log density: |e| / b + log(2 b)."""
    log_scales = _log_scales(log_variances)
    return errors.abs() * (-log_scales).exp() + log_scales + math.log(2)


def laplace_kl(errors: Tensor, log_variances: Tensor, label_scales: Tensor) -> Tensor:
    """Return KL(label || prediction) for Laplace distributions, the label's of scale l.

    KL = log(b / l) + (l exp(-|e| / l) + |e|) / b - 1
    """
    log_scales, distances = _log_scales(log_variances), errors.abs()
    expected_distances = label_scales * (-distances / label_scales).exp() + distances
    return log_scales - label_scales.log() + expected_distances * (-log_scales).exp() - 1


def edge_loss(name: BoxLoss, errors: Tensor, log_variances: Tensor, label_scales: Tensor) -> Tensor:
    """Return the named loss of each edge."""
    match name:
        case "smooth_l1":
            return smooth_l1(errors)
        case "eq1":
            return gaussian_nll(errors, log_variances)
        case "eq2":
            return published_attenuation(errors, log_variances)
        case "laplace_nll":
            return laplace_nll(errors, log_variances)
        case "laplace_kl" | "laplace_kl_heuristic":
            return laplace_kl(errors, log_variances, label_scales)


def _log_scales(log_variances: Tensor) -> Tensor:
    """A Laplace distribution of scale b has the variance 2 b^2."""
    return (log_variances - math.log(2)) / 2
