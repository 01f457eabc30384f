"""Several labelled sets as one, from a YAML file that gives each a weight and a class map."""

import logging
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
from pydantic import ConfigDict, Field, PositiveFloat
from scipy.optimize import linear_sum_assignment

from udet_ros.datasets.frames import LabelSet, NoSuchSplitError, Split
from udet_ros.structures.annotations import UNSCORED, Annotations
from udet_ros.structures.boxes import ious
from udet_ros.utils.arrays import Floats
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import read_yaml
from udet_ros.utils.schema import Schema

_log = logging.getLogger(__name__)

_BACKGROUND, _IGNORE = "background", "ignore"
_MIN_PAIR_OVERLAP = 0.05
"""The IoU from which a rider and a bike can be one object."""


class _Entry(Schema):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    path: Path
    name: str = ""
    weight: PositiveFloat = 1
    classes: dict[str, str | list[str]] = {}


class _Mixture(Schema):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    classes: tuple[str, ...] = Field(min_length=1)
    sets: list[_Entry] = Field(min_length=1)


def read_mixture(path: Path, split: str, read_set: Callable[[Path, str], Split]) -> Split:
    """Read that split of each listed set, with its labels renamed to the mixture's classes."""
    mixture = _Mixture.checked(read_yaml(path), path)
    frames, names, absent = [], [], []
    for entry in mixture.sets:
        name = entry.name or entry.path.name or path.resolve().parent.name
        if name in names:
            raise UdetError(f"{path}: two sets are called {name!r}; give each its own `name`")
        names.append(name)
        try:
            found = read_set(path.parent / entry.path.expanduser(), split)
        except NoSuchSplitError as error:
            absent.append(f"{name} ({error})")
            continue
        if found.undivided and split != "train":
            absent.append(f"{name} (it has no splits, so all of it is for training)")
            continue
        class_map = ClassMap(entry.classes, mixture.classes, f"{path}: {name}")
        dataset = LabelSet(name, entry.weight, class_map.meanings(found.classes))
        frames += [
            replace(frame, objects=class_map.apply(frame.objects), dataset=dataset)
            for frame in found.frames
        ]
    if not frames:
        raise NoSuchSplitError(f"no set of {path} has the split {split}: {'; '.join(absent)}")
    if absent:
        _log.warning("the split %s goes without %s", split, "; ".join(absent))
    return Split(frames, mixture.classes)


class ClassMap:
    """One set's label names, as classes.

    A rule gives a label name a class; a list of the classes that it may be, of which the first
    names it; `background`; or `ignore`. A rule for `rider + bike` joins overlapping labels of
    those two names into one object. A label that has a class's name needs no rule.
    """

    def __init__(
        self, rules: dict[str, str | list[str]], classes: tuple[str, ...], origin: str
    ) -> None:
        """`origin` starts each error message."""
        self._origin = origin
        own = [name.lower() for name in classes]
        self._rules: dict[str, tuple[str, ...]] = {name.lower(): (_IGNORE,) for name in UNSCORED}
        self._rules |= {name: (name,) for name in own}
        for label, value in rules.items():
            listed = [value] if isinstance(value, str) else value
            meaning = tuple(name.lower() for name in listed)
            known = meaning in ((_BACKGROUND,), (_IGNORE,)) or set(meaning) <= set(own)
            if not (meaning and known):
                raise UdetError(
                    f"{origin}: {label} must map to {_BACKGROUND}, to {_IGNORE}, or to some of "
                    f"{', '.join(classes)}; got {value}"
                )
            self._rules["+".join(part.strip() for part in label.lower().split("+"))] = meaning
        self._pairs = [label.split("+", 1) for label in self._rules if "+" in label]

    def meanings(self, label_names: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
        """Return `LabelSet.meanings` for a set that uses these label names."""
        used = [name.lower() for name in label_names]
        used += ["+".join(pair) for pair in self._pairs if set(pair) <= set(used)]
        meanings: dict[str, tuple[str, ...]] = {}
        for meaning in map(self._meaning, used):
            if meaning[0] in (_BACKGROUND, _IGNORE):
                continue
            if meanings.setdefault(meaning[0], meaning) != meaning:
                raise UdetError(
                    f"{self._origin}: rules that start with {meaning[0]} must list the same classes"
                )
        if not meanings:
            raise UdetError(f"{self._origin}: none of its labels maps to a class")
        return meanings

    def apply(self, labels: Annotations) -> Annotations:
        """Join pairs, rename, and drop what is background. Ignored labels become DontCare."""
        names, boxes = self._join_pairs(labels)
        for index, name in enumerate(names):
            if name != _BACKGROUND:
                meaning = self._meaning(name)[0]
                if meaning != _IGNORE:
                    names[index] = meaning
                elif name not in map(str.lower, UNSCORED):
                    names[index] = "dontcare"
        renamed = replace(labels, names=np.array(names, dtype=str), boxes=boxes)
        kept = renamed.names != _BACKGROUND
        return Annotations(*(getattr(renamed, part.name)[kept] for part in fields(renamed)))

    def _meaning(self, label: str) -> tuple[str, ...]:
        if label not in self._rules:
            raise UdetError(
                f"{self._origin}: the label {label!r} is not a class; under the set's `classes`, "
                f"map it to one, to {_BACKGROUND} or to {_IGNORE}"
            )
        return self._rules[label]

    def _join_pairs(self, labels: Annotations) -> tuple[list[str], Floats]:
        """Give the first label of each pair the box around both, and mark the second background."""
        names, boxes = labels.names.tolist(), labels.boxes.copy()
        riders = np.flatnonzero(labels.named([first for first, _ in self._pairs]))
        if not len(riders):
            return names, boxes
        paired = [[[names[rider], name] in self._pairs for name in names] for rider in riders]
        overlaps = ious(boxes[riders], boxes) * paired
        for row, bike in zip(*linear_sum_assignment(overlaps, maximize=True), strict=True):
            if overlaps[row, bike] >= _MIN_PAIR_OVERLAP:
                rider = riders[row]
                both = labels.boxes[[rider, bike]]
                boxes[rider] = [*both[:, :2].min(axis=0), *both[:, 2:].max(axis=0)]
                names[rider], names[bike] = f"{names[rider]}+{names[bike]}", _BACKGROUND
        return names, boxes
