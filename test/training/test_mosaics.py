import numpy as np
import pytest
from support import SEEDS

from udet_ros.datasets.frames import LabelledFrame, LabelSet
from udet_ros.io.images import write_image
from udet_ros.models.ssd.architecture import Architecture
from udet_ros.structures.annotations import Annotations
from udet_ros.training import mosaics, tiles
from udet_ros.training.augmentation import block_view
from udet_ros.training.labels import label_likelihoods
from udet_ros.training.recipe import Recipe

PLAIN = {"pasted": 0, "close_ups": 0, "blocked": 0, "inverted": 0}
CAR, VAN, TRUCK, PEDESTRIAN, CYCLIST, TRAM = range(6)


@pytest.fixture(autouse=True)
def plain_colours(monkeypatch):
    for module, name in ((tiles, "recolour"), (mosaics, "shade"), (mosaics, "degrade")):
        monkeypatch.setattr(module, name, lambda image, _: image)


def white_box(folder, name, box, **fields):
    image = np.zeros((400, 900, 3), np.uint8)
    image[box[1] : box[3], box[0] : box[2]] = 255
    write_image(folder / f"{name}.png", image)
    objects = Annotations.flat([name], np.array(box, float))
    return LabelledFrame(name, folder / f"{name}.png", objects, **fields)


def samples(frames, count=30, **fields):
    recipe = Recipe(architecture=Architecture(maps=True), **PLAIN | fields)
    source = mosaics.Mosaics(frames, recipe)
    return [mosaics.Batch(*(part[0].numpy() for part in source[n])) for n in range(count)]


def objects(sample):
    return sample.boxes[sample.likelihoods.any(axis=1)].round().astype(int)


def whiteness(sample):
    white = sample.images[..., 0] > 200
    return [white[top:bottom, left:right].mean() for left, top, right, bottom in objects(sample)]


def test_labels_and_coverage_lie_on_their_objects(tmp_path):
    drawn = samples([white_box(tmp_path, "Car", [400, 150, 520, 230])])
    shares = np.concatenate([whiteness(sample) for sample in drawn])
    assert len(shares) > 30
    assert shares.min() > 0.85
    for sample in drawn:
        white = (sample.images[..., 0] > 127).reshape(36, 8, 56, 8).mean(axis=(1, 3))
        known = sample.coverage[0] >= 0
        assert np.abs(white - sample.coverage[0])[known].max() < 0.2
        assert not sample.no_label[:-1, known & (white == 0)].all(axis=0).mean() > 0.05


def test_pasted_people_are_labelled_where_they_land(tmp_path):
    frames = [white_box(tmp_path, "Pedestrian", [400, 150, 430, 230])]
    plain, crowded = (
        np.concatenate([whiteness(sample) for sample in samples(frames, pasted=pasted)])
        for pasted in (0, 3)
    )
    assert len(crowded) > len(plain) + 45
    assert np.median(crowded) > 0.7


def test_close_ups_teach_objects_that_overflow_small_views(tmp_path):
    drawn = samples([white_box(tmp_path, "Car", [400, 150, 520, 250])], close_ups=1)
    boxes = np.concatenate(list(map(objects, drawn)))
    overflowing = (boxes[:, 1::2] % 8 == 0).all(axis=1)  # Views lie on whole cells.
    assert (boxes[:, 3] - boxes[:, 1]).max() <= 112
    assert overflowing.mean() > 0.2


def test_sets_are_drawn_by_their_weights(tmp_path):
    frames = [
        white_box(tmp_path, name, [400, 150, 460, 200], dataset=LabelSet(name, weight))
        for name, weight in (("Car", 3), ("Tram", 1))
    ]
    counts = sum(sample.likelihoods.sum(axis=0) for sample in samples(frames, 120))
    assert counts[CAR] / (counts[CAR] + counts[TRAM]) == pytest.approx(0.75, abs=0.08)


def test_a_class_that_a_set_lacks_may_be_anywhere_but_on_its_objects(tmp_path):
    cars = LabelSet(meanings={"car": ("car", "van")})
    for sample in samples([white_box(tmp_path, "Car", [400, 150, 520, 230], dataset=cars)], 5):
        assert sample.no_label[TRAM, sample.coverage[0] == 0].all()
        assert sample.no_label[[CAR, VAN]].mean() < 0.2
        assert sample.no_label[TRAM, sample.coverage[0] == 1].mean() < 0.2


def test_a_class_with_two_labels_is_shared_between_them():
    dataset = LabelSet(meanings={"car": ("car", "van"), "truck": ("truck", "van")})
    found = label_likelihoods(dataset, ["car", "truck", "dontcare"], ["Car", "Van", "Truck"])
    assert found.tolist() == [[1, 0.5, 0, 0], [0, 0.5, 1, 0], [0, 0, 0, 0]]


def test_inverted_tiles_are_marked_and_teach_no_object(tmp_path):
    for sample in samples([white_box(tmp_path, "Car", [400, 150, 520, 230])], 3, inverted=1):
        assert (sample.view[1] == 1).all()
        assert sample.no_label.all()
        assert not sample.likelihoods.any()


@pytest.mark.parametrize("seed", SEEDS)
def test_dirt_is_where_its_opacity_says(seed):
    random = np.random.default_rng(seed)
    image = random.integers(20, 200, (128, 256, 3), dtype=np.uint8)
    dirty, opacity = block_view(image, random)
    change = np.abs(dirty.astype(int) - image).reshape(32, 4, 64, 4, 3).mean(axis=(1, 3, 4))
    assert np.corrcoef(change.ravel(), opacity.ravel())[0, 1] > 0.7
