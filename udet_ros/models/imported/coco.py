"""COCO's classes as road users: their names and sizes, and riders joined to their bikes."""

from collections.abc import Mapping, Sequence

import numpy as np

from udet_ros.structures.annotations import road_names
from udet_ros.structures.boxes import ious
from udet_ros.structures.calibration import SizePrior
from udet_ros.structures.detections import Candidates
from udet_ros.uncertainty.redundancy import OVERLAP, nms
from udet_ros.utils.arrays import Floats, Ints

_NAMES_BY_ID = (
    ",person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,,"
    "backpack,umbrella,,,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,"
    "baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,,wine glass,cup,fork,"
    "knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,"
    "couch,potted plant,bed,,dining table,,,toilet,,tv,laptop,mouse,remote,keyboard,cell phone,"
    "microwave,oven,toaster,sink,refrigerator,,book,clock,vase,scissors,teddy bear,hair drier,"
    "toothbrush"
)
COCO_BY_ID = tuple(_NAMES_BY_ID.split(","))
"""The 91 ids of COCO's label files. Those that it does not use have no name."""
COCO = tuple(filter(None, COCO_BY_ID))

_ROAD_USERS = {"person", "bicycle", "car", "motorcycle", "bus", "train", "truck"}
_ANIMALS = {"dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe"}
SCENERY = frozenset(COCO) - _ROAD_USERS - _ANIMALS
"""Classes with no size whose bearing need not be kept out of, such as traffic lights."""

_BICYCLE_HEIGHT_M = 1.05
_MIN_PAIR_SCORE = 0.1
_MAX_PAIRS = 20


def size_priors(classes: Sequence[str], ours: Mapping[str, SizePrior]) -> dict[str, SizePrior]:
    """Give each class the bundled model's prior of the same road user, if it has one."""
    known = {name.lower(): prior for name, prior in ours.items()}
    width, _, length = known["cyclist"].mean
    known["bicycle"] = known["cyclist"].updated(mean=(width, _BICYCLE_HEIGHT_M, length))
    if "van" not in road_names(classes):  # Then trucks include vans and pickups.
        known["truck"] = _either(known["van"], known["truck"])
    pairs = zip(classes, road_names(classes), strict=True)
    return {name: known[road_name] for name, road_name in pairs if road_name in known}


def _either(first: SizePrior, second: SizePrior) -> SizePrior:
    """Return the mean and covariance of an even mixture."""
    half_gap = np.subtract(second.mean, first.mean) / 2
    covariance = np.add(first.covariance, second.covariance) / 2 + np.outer(half_gap, half_gap)
    return first.updated(mean=(first.mean + half_gap).tolist(), covariance=covariance.tolist())


class RiderJoiner:
    """Makes one object of a person and the bicycle or motorcycle that they sit on.

    Attributes:
        classes: The detector's, and then `cyclist` if it has people and bicycles but no riders.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        names = road_names(classes)
        self.classes, self._joined = tuple(classes), {}
        """`_joined` has, for each kind of bike, the class that it makes with a rider."""
        if "pedestrian" in names and not {"cyclist", "rider"} & set(names):
            self._person = names.index("pedestrian")
            if "bicycle" in names:
                self._joined[names.index("bicycle")] = len(classes)
                self.classes += ("cyclist",)
            if "motorcycle" in names:
                self._joined[names.index("motorcycle")] = names.index("motorcycle")

    def __call__(self, candidates: Candidates) -> Candidates:
        """Replace each rider's candidates by boxes around both, and drop those of the bike."""
        boxes, given = candidates.boxes.copy(), candidates.probabilities
        probabilities = np.zeros((len(boxes), len(self.classes)))
        probabilities[:, : given.shape[1]] = given
        class_ids, scores = given.argmax(axis=1), given.max(axis=1)
        bikes = np.flatnonzero(np.isin(class_ids, list(self._joined)))
        if not (scores[bikes] >= _MIN_PAIR_SCORE).any():
            return Candidates(boxes, probabilities)

        people = _objects(boxes, scores, np.flatnonzero(class_ids == self._person))
        for bike in _objects(boxes, scores, bikes):
            seats = [_seat(boxes[person[0]], boxes[bike[0]]) for person in people]
            if not any(seats):
                continue
            rider = people.pop(int(np.argmax(seats)))
            # Each of the rider's boxes takes another of the bike's, so that both spreads are kept.
            partners = boxes[np.resize(bike, len(rider))]
            boxes[rider, :2] = np.minimum(boxes[rider, :2], partners[:, :2])
            boxes[rider, 2:] = np.maximum(boxes[rider, 2:], partners[:, 2:])
            probabilities[rider] = probabilities[bike] = 0
            best = max(scores[bike[0]] / scores[rider[0]], 1)
            probabilities[rider, self._joined[class_ids[bike[0]]]] = best * scores[rider]
        return Candidates(boxes, probabilities)


def _objects(boxes: Floats, scores: Floats, rows: Ints) -> list[Ints]:
    """Group some candidates by the object that they show. Each group has its best first."""
    rows = rows[np.argsort(-scores[rows])]
    sure = rows[scores[rows] >= _MIN_PAIR_SCORE]
    best = sure[nms(boxes[sure], scores[sure])[:_MAX_PAIRS]]
    if not len(best):
        return []
    overlaps = ious(boxes[rows], boxes[best])
    owners = np.where(overlaps.max(axis=1) > OVERLAP, overlaps.argmax(axis=1), -1)
    return [rows[owners == number] for number in range(len(best)) if number in owners]


def _seat(person: Floats, bike: Floats) -> float:
    """Return how well a person's box sits on a bike's, from 0 (not at all) to 1.

    A rider is over the bike, with their feet between its middle and its wheels' lowest point.
    """
    left, top, right, bottom = person
    shared = (min(right, bike[2]) - max(left, bike[0])) / (min(right - left, bike[2] - bike[0]) + 1)
    feet, head = (np.array([bottom, top]) - bike[1]) / (bike[3] - bike[1] + 1)
    return float(shared) if shared > 0.6 and 0.25 < feet < 1.1 and -1.8 < head < 0 else 0
