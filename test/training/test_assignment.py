import pytest
import torch

from udet_ros.models.ssd.anchors import make_anchors
from udet_ros.models.ssd.architecture import Architecture
from udet_ros.training.assignment import assign
from udet_ros.training.losses import log_likelihood
from udet_ros.training.mosaics import Batch

ANCHORS = make_anchors(Architecture(), 128, 128)
CENTRES = (ANCHORS[:2] + ANCHORS[2:]) / 2
CAR, TRAM, BACKGROUND = range(3)


def batch_of(box):
    """One car, and a row of padding."""
    no_label = torch.zeros(1, 3, 16, 16, dtype=torch.bool)
    no_label[:, BACKGROUND] = True
    boxes, likelihoods = torch.zeros(1, 2, 4), torch.zeros(1, 2, 3)
    boxes[0, 0], likelihoods[0, 0, CAR] = torch.tensor(box), 1
    return Batch(None, boxes, torch.ones(1, 2, 4), likelihoods, no_label, None, None)


def everywhere(*probabilities):
    return torch.tensor(probabilities)[None, :, None].expand(1, 3, ANCHORS.shape[1])


def test_an_object_trains_the_anchors_inside_it():
    box = [64.0, 8, 112, 40]
    targets = assign(
        "task_aligned", ANCHORS, everywhere(0.3, 0.3, 0.4), ANCHORS[None], batch_of(box)
    )
    chosen = targets.weights[0] > 0
    x, y = CENTRES[:, chosen]
    assert chosen.sum() == 11
    assert ((x > 64) & (x < 112) & (y > 8) & (y < 40)).all()
    assert targets.boxes[0, :, chosen].T.tolist() == [box] * 11
    assert targets.weights.max() == pytest.approx(0.66, abs=0.02)  # The best anchor's IoU.


def test_ssd_matching_mines_three_negatives_for_each_positive():
    torch.manual_seed(0)
    chances = torch.rand(1, 3, ANCHORS.shape[1]).softmax(dim=1)
    targets = assign("ssd", ANCHORS, chances, ANCHORS[None], batch_of([30.0, 40, 80, 75]))
    positive = targets.weights[0] > 0
    negative = ~positive & (targets.no_label[0, CAR] == 0)
    assert negative.sum() == 3 * positive.sum() > 0
    easy = chances[0, BACKGROUND, ~positive & ~negative]
    assert chances[0, BACKGROUND, negative].max() <= easy.min()


def test_an_ignored_region_is_neither_object_nor_background():
    batch, cars = batch_of([0.0, 0, 48, 32]), everywhere(0.9, 0.05, 0.05)
    batch.no_label[:, :, 8:, 4:] = True
    targets = assign("task_aligned", ANCHORS, cars, ANCHORS[None], batch)
    likelihoods = log_likelihood(cars.log(), targets)[0].exp()
    inside = (CENTRES[0] >= 32) & (CENTRES[1] >= 64)
    assert likelihoods[inside].tolist() == pytest.approx([1] * int(inside.sum()))
    assert likelihoods[~inside & (targets.weights[0] == 0)].max() == pytest.approx(0.05)


def test_a_class_that_the_set_lacks_costs_little_but_is_not_free():
    batch, trams = batch_of([0.0, 0, 48, 32]), everywhere(1e-9, 1.0, 1e-9)
    batch.no_label[:, TRAM] = True
    targets = assign("task_aligned", ANCHORS, trams, ANCHORS[None], batch)
    assert log_likelihood(trams.log(), targets)[0, -1].exp() == pytest.approx(0.9)
