"""Training samples: mosaics of tiles, with people, clutter and dirt over them."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from udet_ros.datasets.frames import LabelledFrame
from udet_ros.models.ssd.architecture import GREY
from udet_ros.structures.boxes import areas, edge_scales, shares_inside
from udet_ros.training.augmentation import block_view, degrade, shade
from udet_ros.training.labels import Labels
from udet_ros.training.recipe import Recipe
from udet_ros.training.tiles import MIN_VISIBLE, Tile, Tiles
from udet_ros.utils.arrays import Floats, Image, Ints

CELL = 8
"""The side of a cell of `Batch.no_label` and `Batch.coverage`, in pixels."""
MAX_OBJECTS = 64
"""In a mosaic. The smallest of any more are ignored."""

_PASTED_HEIGHT_PX = (22, 150)
_VIEW_HEIGHT_CELLS, _VIEW_ASPECT = (8, 15), (1.2, 2.6)
_NEAR_VIEWS = 0.55
_FEATHER = 0.06
"""A pasted tile fades in over this share of its longer side."""
_HIDING_OPACITY = 0.5
_UNKNOWN = -1


class Batch(NamedTuple):
    """N mosaics of H x W pixels, for C classes. Labels are padded to G with empty boxes."""

    images: Tensor
    """N x H x W x 3 uint8, BGR."""
    boxes: Tensor
    """N x G x 4 corners in pixels."""
    scales: Tensor
    """N x G x 4: the label noise of each edge, in pixels."""
    likelihoods: Tensor
    """N x G x (C + 1): P(this label | class), background last."""
    no_label: Tensor
    """N x (C + 1) x H/8 x W/8 marks of the classes that may be in a cell without a label."""
    coverage: Tensor
    """N x 1 x H/8 x W/8: the share of a cell that road users cover. Negative if unknown."""
    view: Tensor
    """N x 2 x H/16 x W/16: the shares of a cell that are blocked, and that are not upright."""

    def pixels(self) -> Tensor:
        """Return the images as the network takes them: N x 3 x H x W float32."""
        return self.images.permute(0, 3, 1, 2).float()


def collate(batches: Sequence[Batch]) -> Batch:
    """Join batches. A loader that sent mosaics singly would run out of file descriptors."""
    return Batch(*map(torch.cat, zip(*batches, strict=True)))


class Mosaics(Dataset[Batch]):
    """An endless set in which sample i depends only on i and the seed, so resuming is exact."""

    def __init__(self, frames: Sequence[LabelledFrame], recipe: Recipe) -> None:
        self.tiles, self._recipe = Tiles(frames, recipe), recipe

    def __getitem__(self, index: int) -> Batch:
        """Return a batch of one mosaic."""
        recipe, random = self._recipe, np.random.default_rng([self._recipe.seed, index])
        height, width, has_maps = recipe.crop_height, recipe.crop_width, recipe.architecture.maps
        mosaic = _Mosaic(height, width, len(recipe.architecture.classes))
        if random.random() < recipe.close_ups:
            self._fill_with_small_views(mosaic, random)
        else:
            for left, top, right, bottom in _layout(height, width, random):
                if has_maps and random.random() < recipe.inverted:
                    image = self._inverted(right - left, bottom - top, random)
                    mosaic.place_inverted(image, left, top)
                else:
                    mosaic.place(self.tiles.scene(right - left, bottom - top, random), left, top)
            for _ in range(random.poisson(recipe.pasted)):
                self._add_person(mosaic, random)
                self._add_clutter(mosaic, random)
        mosaic.image = shade(mosaic.image, random)
        if has_maps and random.random() < recipe.blocked:
            mosaic.block(*block_view(mosaic.image, random))
        mosaic.image = degrade(mosaic.image, random)
        return mosaic.as_batch()

    def _fill_with_small_views(self, mosaic: "_Mosaic", random: np.random.Generator) -> None:
        """Lay out rows of views as the coarse pass sees them, with padding between them."""
        mosaic.image[:] = GREY
        (height, width), top = mosaic.image.shape[:2], 0
        while top + (rows := CELL * int(random.integers(*_VIEW_HEIGHT_CELLS))) <= height:
            left = 0
            while left + rows <= width:
                wanted = round(rows * random.uniform(*_VIEW_ASPECT) / CELL) * CELL
                columns = min(wanted, width - left)
                if random.random() < _NEAR_VIEWS:
                    tile = self.tiles.close_up(columns, rows, random)
                else:
                    tile = self.tiles.thumbnail(columns, rows, random)
                is_small = edge_scales(tile.labels.boxes)[:, 1] < rows / 3
                mosaic.place(tile._replace(labels=tile.labels.ignoring(is_small)), left, top)
                left += columns + CELL
            top += rows + CELL

    def _inverted(self, width: int, height: int, random: np.random.Generator) -> Image:
        """Return pixels that are upside down or, less often, on their side."""
        if random.random() < 0.7:
            return cv2.flip(self.tiles.scene(width, height, random).image, 0)
        turn = random.choice([cv2.ROTATE_90_CLOCKWISE, cv2.ROTATE_90_COUNTERCLOCKWISE])
        return cv2.rotate(self.tiles.scene(height, width, random).image, int(turn))

    def _add_person(self, mosaic: "_Mosaic", random: np.random.Generator) -> None:
        """Paste an upright object: anywhere, or against another to make a crowd."""
        height = np.exp(random.uniform(*np.log(_PASTED_HEIGHT_PX)))
        height *= self._recipe.architecture.magnification
        centre = random.random(2) * mosaic.image.shape[1::-1]
        boxes = mosaic.labels.boxes
        sides = edge_scales(boxes)
        others = np.flatnonzero(mosaic.labels.is_object & (sides[:, 1] > sides[:, 0]))
        if len(others) and random.random() < 0.4:
            other = random.choice(others)
            height = sides[other, 1] * random.uniform(0.85, 1.25)
            step = random.choice([-1, 1]) * random.uniform(0.3, 0.6), random.uniform(-0.05, 0.15)
            centre = boxes[other].reshape(2, 2).mean(axis=0) + height * np.array(step)
        if tile := self.tiles.upright(height, random):
            mosaic.paste(tile, centre)

    def _add_clutter(self, mosaic: "_Mosaic", random: np.random.Generator) -> None:
        """Paste scenery: anywhere, so that a seam tells nothing, or as a post or rail in front."""
        size = np.exp(random.uniform(*np.log(_PASTED_HEIGHT_PX))) * np.array([0.6, 1])
        centre = random.random(2) * mosaic.image.shape[1::-1]
        objects = mosaic.labels.boxes[mosaic.labels.is_object]
        if len(objects) and random.random() < 0.5:
            corners = random.choice(objects).reshape(2, 2)
            shares = random.permutation([random.uniform(0.12, 0.35), random.uniform(1.2, 2)])
            size, centre = np.ptp(corners, axis=0) * shares, random.uniform(*corners, size=2)
        width, height = np.ceil(size).astype(int).tolist()
        mosaic.paste(self.tiles.scene(width, height, random, around_object=0), centre)


def _layout(height: int, width: int, random: np.random.Generator) -> list[tuple[int, ...]]:
    """Return the corners of one to four tiles that fill a mosaic, on whole cells."""

    def cut(side: int, low: float, high: float) -> int:
        return round(side * random.uniform(low, high) / CELL) * CELL

    if random.random() < 0.25:
        return [(0, 0, width, height)]
    middle = cut(width, 0.3, 0.7)
    tiles: list[tuple[int, ...]] = []
    for left, right in ((0, middle), (middle, width)):
        if random.random() < 0.6:
            row = cut(height, 0.35, 0.65)
            tiles += [(left, 0, right, row), (left, row, right, height)]
        else:
            tiles.append((left, 0, right, height))
    return tiles


class _Mosaic:
    """A mosaic in the making."""

    def __init__(self, height: int, width: int, classes: int) -> None:
        self.image: Image = np.empty((height, width, 3), np.uint8)
        self.labels = Labels(np.empty((0, 4)), np.empty((0, 4)), np.empty((0, classes + 1)))
        self._grid = height // CELL, width // CELL
        self._no_label = np.ones((classes + 1, *self._grid), bool)
        self._blocked, self._inverted = np.zeros((2, *self._grid), np.float32)

    def place(self, tile: Tile, left: int, top: int) -> None:
        """Put a tile down, with its top left corner at this pixel."""
        rows, columns = self._put(tile.image, left, top)
        self._no_label[:, rows, columns] = tile.no_label[:, None, None]
        self._add_labels(tile.labels, np.array([left, top]))

    def place_inverted(self, image: Image, left: int, top: int) -> None:
        """Put down pixels that are not upright. They teach nothing about objects."""
        self._inverted[self._put(image, left, top)] = 1

    def paste(self, tile: Tile, centre: Floats) -> None:
        """Blend a tile in, as near a pixel position as it fits."""
        size = np.array(tile.image.shape[1::-1])
        room = self.image.shape[1::-1] - size
        if room.min() < 0:
            return
        corner = (centre - size / 2).clip(0, room).astype(int)
        feather = min(_FEATHER * size.max(), size.min() / 4)
        x, y = (np.minimum(np.arange(1, n + 1), np.arange(n, 0, -1)) / feather for n in size)
        opacity = np.outer(y.clip(max=1), x.clip(max=1)).astype(np.float32)
        under = self.image[corner[1] :, corner[0] :][: size[1], : size[0]]
        under[:] = cv2.blendLinear(tile.image, under, opacity, 1 - opacity)
        covered = shares_inside(self.labels.boxes, np.concatenate([corner, corner + size])[None])
        self.labels = self.labels.ignoring(covered[:, 0] > 1 - MIN_VISIBLE)
        self._add_labels(tile.labels, corner)

    def block(self, image: Image, opacity: Floats) -> None:
        """Take the image with dirt on it, and the dirt's opacity at any resolution."""
        hidden = (opacity > _HIDING_OPACITY).astype(np.float32)
        self.image = image
        self._blocked[:] = cv2.resize(hidden, self._grid[::-1], interpolation=cv2.INTER_AREA)

    def as_batch(self) -> Batch:
        """Rasterise the maps, and pad the labels."""
        boxes, is_object = self.labels.boxes, self.labels.is_object
        down, across = self._cell_shares(boxes)
        box_areas = areas(boxes)
        # An object behind dirt still covers its cells, but the detector is not asked to find it.
        hidden_areas = CELL**2 * ((down @ self._blocked) * across).sum(axis=1)
        learnt = np.flatnonzero(is_object & (hidden_areas < (1 - MIN_VISIBLE) * box_areas))
        learnt = learnt[np.argsort(-box_areas[learnt])][:MAX_OBJECTS]
        ignored = np.setdiff1d(np.arange(len(boxes)), learnt)

        coverage = np.minimum(down[is_object].T @ across[is_object], 1)
        unknown = (down[~is_object].T @ across[~is_object] > coverage) | (self._inverted > 0)
        no_label = self._no_label.copy()
        no_label[:-1, coverage > 0.5] = False  # What is there is known.
        no_label[:, down[ignored].T @ across[ignored] > 0.2] = True

        def padded(values: Floats, fill: float) -> Floats:
            table = np.full((MAX_OBJECTS, values.shape[1]), fill, np.float32)
            table[: len(learnt)] = values[learnt]
            return table

        view = np.stack([self._blocked, self._inverted])
        parts = (
            self.image,
            padded(boxes, 0),
            padded(self.labels.scales, 1),
            padded(self.labels.likelihoods, 0),
            no_label,
            np.where(unknown, _UNKNOWN, coverage)[None],
            view.reshape(2, self._grid[0] // 2, 2, -1, 2).mean(axis=(2, 4)),
        )
        return Batch(*(torch.from_numpy(part)[None] for part in parts))

    def _put(self, image: Image, left: int, top: int) -> tuple[slice, slice]:
        """Copy pixels in. Return the rows and columns of their cells."""
        bottom, right = top + image.shape[0], left + image.shape[1]
        self.image[top:bottom, left:right] = image
        return slice(top // CELL, bottom // CELL), slice(left // CELL, right // CELL)

    def _add_labels(self, labels: Labels, corner: Ints) -> None:
        moved = labels._replace(boxes=labels.boxes + np.tile(corner, 2))
        self.labels = Labels(*map(np.concatenate, zip(self.labels, moved, strict=True)))

    def _cell_shares(self, boxes: Floats) -> tuple[Floats, Floats]:
        """Return the share of each row, and of each column, of cells that each box spans."""
        left, top, right, bottom = (boxes / CELL).astype(np.float32).T[..., None]
        rows, columns = (np.arange(side, dtype=np.float32) for side in self._grid)
        down = (bottom - rows).clip(0, 1) - (top - rows).clip(0, 1)
        across = (right - columns).clip(0, 1) - (left - columns).clip(0, 1)
        return down, across
