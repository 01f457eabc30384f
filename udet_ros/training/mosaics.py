"""Training samples: mosaics of tiles, with people and clutter pasted over them."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from udet_ros.datasets.frames import LabelledFrame
from udet_ros.structures.boxes import edge_scales, shares_inside
from udet_ros.training.photometry import degrade, shade
from udet_ros.training.recipe import Recipe
from udet_ros.training.tiles import IGNORED, MIN_VISIBLE, Tile, Tiles
from udet_ros.utils.arrays import Floats, Ints

_PASTED_HEIGHT_PX = (24, 130)
_FEATHER = 0.06
"""A pasted tile fades in over this share of its longer side."""


class Labels(NamedTuple):
    """The G boxes of one mosaic."""

    boxes: Tensor
    """G x 4 corners in pixels."""
    scales: Tensor
    """G x 4: the label noise of each edge, in pixels."""
    classes: Tensor
    """G class indices, or `IGNORED`."""


class Sample(NamedTuple):
    """One mosaic."""

    image: Tensor
    """H x W x 3 uint8, BGR."""
    labels: Labels


def stacked(samples: Sequence[Sample], device: torch.device) -> Tensor:
    """Return the samples' images as the network takes them: N x 3 x H x W float32."""
    return torch.stack([sample.image for sample in samples]).to(device).permute(0, 3, 1, 2).float()


class Mosaics(Dataset[Sample]):
    """An endless set in which sample i depends only on i and the seed, so resuming is exact."""

    def __init__(self, frames: Sequence[LabelledFrame], recipe: Recipe) -> None:
        self._tiles, self._recipe = Tiles(frames, recipe), recipe

    def __getitem__(self, index: int) -> Sample:
        random = np.random.default_rng([self._recipe.seed, index])
        canvas = np.empty((self._recipe.crop_height, self._recipe.crop_width, 3), np.uint8)
        mosaic = Tile(canvas, np.empty((0, 4)), np.empty((0, 4)), np.empty(0, np.int64))
        for left, top, right, bottom in self._layout(random):
            tile = self._tiles.scene(right - left, bottom - top, random)
            canvas[top:bottom, left:right] = tile.image
            mosaic = _with_labels(mosaic, tile, np.array([left, top]))
        for _ in range(random.poisson(self._recipe.pasted)):
            mosaic = self._add_clutter(self._add_person(mosaic, random), random)
        return Sample(
            torch.from_numpy(degrade(shade(canvas, random), random)),
            Labels(
                torch.from_numpy(mosaic.boxes).float(),
                torch.from_numpy(mosaic.scales).float(),
                torch.from_numpy(mosaic.classes),
            ),
        )

    def _layout(self, random: np.random.Generator) -> list[tuple[int, int, int, int]]:
        """Cut the canvas into one or two columns, each of one or two tiles."""
        height, width = self._recipe.crop_height, self._recipe.crop_width
        if random.random() < 0.15:
            return [(0, 0, width, height)]
        middle = int(width * random.uniform(0.3, 0.7))
        tiles = []
        for left, right in ((0, middle), (middle, width)):
            if random.random() < 0.6:
                cut = int(height * random.uniform(0.35, 0.65))
                tiles += [(left, 0, right, cut), (left, cut, right, height)]
            else:
                tiles.append((left, 0, right, height))
        return tiles

    def _add_person(self, mosaic: Tile, random: np.random.Generator) -> Tile:
        """Paste an upright object: anywhere, or against another to make a crowd."""
        height = np.exp(random.uniform(*np.log(_PASTED_HEIGHT_PX)))
        height *= self._recipe.architecture.magnification
        centre = random.random(2) * mosaic.image.shape[1::-1]
        sides = edge_scales(mosaic.boxes)
        others = np.flatnonzero((mosaic.classes != IGNORED) & (sides[:, 1] > sides[:, 0]))
        if len(others) and random.random() < 0.4:
            other = random.choice(others)
            height = sides[other, 1] * random.uniform(0.85, 1.25)
            step = random.choice([-1, 1]) * random.uniform(0.3, 0.6), random.uniform(-0.05, 0.15)
            centre = mosaic.boxes[other].reshape(2, 2).mean(axis=0) + height * np.array(step)
        tile = self._tiles.upright(height, random)
        return mosaic if tile is None else _paste(mosaic, tile, centre)

    def _add_clutter(self, mosaic: Tile, random: np.random.Generator) -> Tile:
        """Paste scenery: anywhere, so that a seam tells nothing, or as a post or rail in front."""
        size = np.exp(random.uniform(*np.log(_PASTED_HEIGHT_PX))) * np.array([0.6, 1])
        centre = random.random(2) * mosaic.image.shape[1::-1]
        objects = mosaic.boxes[mosaic.classes != IGNORED]
        if len(objects) and random.random() < 0.5:
            corners = random.choice(objects).reshape(2, 2)
            shares = random.permutation([random.uniform(0.12, 0.35), random.uniform(1.2, 2)])
            size, centre = np.ptp(corners, axis=0) * shares, random.uniform(*corners)
        width, height = np.ceil(size).astype(int).tolist()
        tile = self._tiles.scene(width, height, random, around_object=0)
        return _paste(mosaic, tile, centre)


def _paste(mosaic: Tile, tile: Tile, centre: Floats) -> Tile:
    """Blend a tile in, in place, as near a pixel position as it fits. Return the new labels."""
    size = np.array(tile.image.shape[1::-1])
    room = mosaic.image.shape[1::-1] - size
    if room.min() < 0:
        return mosaic
    corner = (centre - size / 2).clip(0, room).astype(int)
    feather = min(_FEATHER * size.max(), size.min() / 4)
    x, y = (np.minimum(np.arange(1, n + 1), np.arange(n, 0, -1)) / feather for n in size)
    opacity = np.outer(y.clip(max=1), x.clip(max=1)).astype(np.float32)
    under = mosaic.image[corner[1] :, corner[0] :][: size[1], : size[0]]
    under[:] = cv2.blendLinear(tile.image, under, opacity, 1 - opacity)
    covered = shares_inside(mosaic.boxes, np.concatenate([corner, corner + size])[None])[:, 0]
    classes = np.where(covered > 1 - MIN_VISIBLE, IGNORED, mosaic.classes)
    return _with_labels(mosaic._replace(classes=classes), tile, corner)


def _with_labels(mosaic: Tile, tile: Tile, corner: Ints) -> Tile:
    return Tile(
        mosaic.image,
        np.concatenate([mosaic.boxes, tile.boxes + np.tile(corner, 2)]),
        np.concatenate([mosaic.scales, tile.scales]),
        np.concatenate([mosaic.classes, tile.classes]),
    )
