import itertools
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support import KITTI_SIZE, SEEDS, detections_of, pinhole, random_boxes

from udet_ros.datasets.splits import read_split
from udet_ros.io.images import read_image
from udet_ros.models.ssd.file import Model
from udet_ros.pipeline import Pipeline
from udet_ros.scene.localization import Localizer
from udet_ros.scene.tracking import NullTracker
from udet_ros.structures.calibration import RangeCalibration
from udet_ros.structures.camera import Frame
from udet_ros.structures.transforms import Extrinsics

MODEL = Model.load()
PRIORS = MODEL.header.calibration.size_priors
LOCATE = Localizer(MODEL.classes, PRIORS, RangeCalibration())
CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))


def seen(camera, extrinsics, x, z, size):
    """Return the box of a cuboid that stands on the ground, and its centre in the optical frame."""
    centre = np.array([x, extrinsics.height - size[1] / 2, z])
    points = (centre + CORNERS * size) @ extrinsics.optical_to_level
    matrix, distortion = (
        np.reshape(camera.matrix, (3, 3)),
        np.array(camera.distortion or (0.0,) * 5),
    )
    pixels = cv2.projectPoints(points, np.zeros(3), np.zeros(3), matrix, distortion)[0][:, 0] + 0.5
    return np.concatenate(
        [pixels.min(axis=0), pixels.max(axis=0)]
    ), centre @ extrinsics.optical_to_level


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("distortion", [(), (-0.25, 0.06, 0, 0, 0)])
def test_a_typical_car_is_found_where_it_is_through_any_lens(seed, distortion):
    random, size = np.random.default_rng(seed), (1920, 1080)
    camera = replace(pinhole(size, random.uniform(1200, 1800)), distortion=distortion)
    extrinsics = Extrinsics.pitched(random.uniform(0.8, 2.5), random.uniform(-0.05, 0.12))
    z = random.uniform(15, 50)
    box, centre = seen(
        camera, extrinsics, z * random.uniform(-0.35, 0.35), z, np.array(PRIORS["Car"].mean)
    )
    found = LOCATE(detections_of(box), size, camera.model(size), extrinsics)
    assert np.linalg.norm(found.centres[0] - centre) < 0.015 * z


@pytest.mark.parametrize("grounded", [False, True])
def test_the_covariance_is_true_of_simulated_cars(grounded):
    random, camera, extrinsics = np.random.default_rng(0), pinhole((4000, 1000)), Extrinsics(1.65)
    sizes = random.multivariate_normal(PRIORS["Car"].mean, PRIORS["Car"].covariance, 600).clip(0.5)
    boxes, centres = zip(
        *(
            seen(
                camera,
                Extrinsics(1.65 + random.normal(0, 0.015 * z)),
                random.uniform(-8, 8),
                z,
                size,
            )
            for size, z in zip(sizes, random.uniform(12, 45, 600), strict=True)
        ),
        strict=True,
    )
    noisy = detections_of(np.array(boxes) + random.normal(0, 1.5, (600, 4)), 1.5)
    found = LOCATE(
        noisy, (4000, 1000), camera.model((4000, 1000)), extrinsics if grounded else None
    )
    errors = (found.centres - centres)[:, ::2]
    distances = np.einsum(
        "ni,nij,nj->n", errors, np.linalg.inv(found.covariances[:, ::2, ::2]), errors
    )
    assert 0.86 < np.mean(distances < 4.605) < 0.98


@pytest.mark.parametrize("seed", SEEDS)
def test_any_box_gets_a_positive_definite_covariance(seed):
    random = np.random.default_rng(seed)
    boxes = random_boxes(random, 50, *KITTI_SIZE).clip(0, KITTI_SIZE * 2)
    found = detections_of(boxes, random.uniform(0.01, 30, 50), random.integers(6, size=50))
    for extrinsics in (None, Extrinsics.pitched(1.65, 0.9)):
        placed = LOCATE(found, KITTI_SIZE, pinhole().model(KITTI_SIZE), extrinsics)
        assert np.array_equal(placed.covariances, placed.covariances.swapaxes(1, 2))
        assert (np.linalg.eigvalsh(placed.covariances) > 0).all()
        assert (placed.covariances[~placed.valid, 0, 0] > 1e6).all()


def test_a_cut_box_a_doubtful_class_and_a_loose_box_each_widen_it():
    def spread(found, size=KITTI_SIZE):
        return LOCATE(found, size, pinhole().model(KITTI_SIZE), None).covariances[0].trace()

    plain = detections_of([500, 180, 640, 300])
    torn = replace(plain, class_probabilities=np.array([[0.5, 0, 0.4, 0, 0, 0]]))
    assert spread(plain, (1242, 300)) > 2 * spread(plain)
    assert spread(torn) > 2 * spread(plain)
    assert spread(detections_of(plain.boxes, 15)) > 2 * spread(plain)


@pytest.mark.parametrize(("zoom", "left", "top"), [(1.5, 0, 0), (0.75, 0, 0), (1, 180, 55)])
def test_real_positions_survive_rescaling_and_cropping(detector, data, zoom, left, top):
    pipeline, shifts = Pipeline(detector.tuned(min_score=0.8), tracker=NullTracker()), []
    for frame in read_split(data / "kitti", "calib").frames[::16]:
        image = read_image(frame.image)
        other = cv2.resize(image[top:370, left:1224], None, fx=zoom, fy=zoom)
        change = np.array([[zoom, 0, -left * zoom], [0, zoom, -top * zoom], [0, 0, 1]])
        projection = change @ np.reshape(frame.camera.projection, (3, 4))
        camera = type(frame.camera)((0, 0), tuple(projection.ravel()))
        before = pipeline(Frame(image, camera=frame.camera)).positions.centres
        after = pipeline(Frame(other, camera=camera)).positions.centres
        if len(before) and len(after):
            gaps = np.linalg.norm(after[:, None] - before, axis=2).min(axis=1)
            shifts += list(gaps / after[:, 2])
    assert len(shifts) > 15
    assert np.median(shifts) < 0.04
