import itertools
from dataclasses import replace
from itertools import islice

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import (
    KITTI_SIZE,
    SEEDS,
    box_of,
    cuboid_corners,
    detections_of,
    pinhole,
    random_boxes,
    result_of,
)

from udet_ros.datasets.splits import read_split
from udet_ros.io.images import read_image
from udet_ros.io.sources import open_source
from udet_ros.models.ssd.file import Model
from udet_ros.pipeline import Pipeline
from udet_ros.scene.localization import Localizer
from udet_ros.scene.tracking import NullTracker
from udet_ros.settings import CameraSettings
from udet_ros.structures.calibration import RangeCalibration
from udet_ros.structures.camera import Depth, Frame, Scan
from udet_ros.structures.gaussians import ELLIPSE_90, squared_distances
from udet_ros.structures.transforms import Extrinsics

MODEL = Model.load()
PRIORS = MODEL.header.calibration.size_priors
CAR, CAR_DEVIATIONS = PRIORS["Car"].side_statistics
MOUNTED = Extrinsics(1.65)
CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))


def localizer():
    return Localizer(MODEL.classes, PRIORS, RangeCalibration())


def locate(boxes, extrinsics=MOUNTED, ranges=None, using=None, **fields):
    found = detections_of(boxes, **fields)
    return (using or localizer())(
        found, KITTI_SIZE, pinhole().model(KITTI_SIZE), extrinsics, ranges
    )


def is_inside_its_ellipse(placed, x, z):
    errors = placed.centres[:, ::2] - (x, z)
    return bool(squared_distances(errors, placed.covariances[:, ::2, ::2])[0] < ELLIPSE_90**2)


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
    box, centre = seen(camera, extrinsics, z * random.uniform(-0.35, 0.35), z, CAR)
    found = localizer()(detections_of(box), size, camera.model(size), extrinsics)
    assert np.linalg.norm(found.centres[0] - centre) < 0.02 * z


@pytest.mark.parametrize("grounded", [False, True])
def test_the_covariance_is_true_of_simulated_cars(grounded):
    """Most lie along the road, which tilts a little in each frame."""
    random, using, inside = np.random.default_rng(0), localizer(), []
    for _ in range(100):
        depths, road = random.uniform(12, 45, 6), Rotation.from_euler("x", random.normal(0, 0.01))
        yaws = np.where(
            random.random(6) < 0.75, random.normal(0, 0.08, 6), random.uniform(0, np.pi, 6)
        )
        cars = [
            road.apply(
                cuboid_corners(
                    random.uniform(-0.5, 0.5) * z, z, yaw, random.normal(CAR, CAR_DEVIATIONS)
                )
            )
            for z, yaw in zip(depths, yaws, strict=True)
        ]
        boxes = np.array(list(map(box_of, cars))) + random.normal(0, 1.5, (6, 4))
        placed = locate(boxes, MOUNTED if grounded else None, using=using, deviation=1.5)
        errors = (placed.centres - np.mean(cars, axis=1))[:, ::2]
        inside += list(squared_distances(errors, placed.covariances[:, ::2, ::2]) < ELLIPSE_90**2)
    assert 0.86 < np.mean(inside) < 0.98


@pytest.mark.parametrize("seed", SEEDS)
def test_any_box_gets_a_positive_definite_covariance(seed):
    random = np.random.default_rng(seed)
    boxes = random_boxes(random, 50, *KITTI_SIZE).clip(0, KITTI_SIZE * 2)
    found = detections_of(boxes, random.uniform(0.01, 30, 50), random.integers(6, size=50))
    for extrinsics in (None, Extrinsics.pitched(1.65, 0.9)):
        placed = localizer()(found, KITTI_SIZE, pinhole().model(KITTI_SIZE), extrinsics)
        assert np.array_equal(placed.covariances, placed.covariances.swapaxes(1, 2))
        assert (np.linalg.eigvalsh(placed.covariances) > 0).all()
        assert (placed.covariances[~placed.valid, 0, 0] > 1e6).all()


def test_a_cut_box_a_doubtful_class_and_a_loose_box_each_widen_it():
    def spread(found, size=KITTI_SIZE):
        return localizer()(found, size, pinhole().model(KITTI_SIZE), None).covariances[0].trace()

    plain = detections_of([500, 180, 640, 300])
    torn = replace(plain, class_probabilities=np.array([[0.5, 0, 0.4, 0, 0, 0, 0, 0]]))
    assert spread(plain, (1242, 300)) > 1.5 * spread(plain)
    assert spread(torn) > 2 * spread(plain)
    assert spread(detections_of(plain.boxes, 15)) > 2 * spread(plain)


@pytest.mark.parametrize(("height", "z"), [(1.0, 8), (1.0, 12), (1.25, 10), (1.25, 20)])
def test_a_child_is_not_taken_for_an_adult_further_away(height, z):
    sides = np.multiply((0.38, 1, 0.48), height)
    placed = locate(box_of(cuboid_corners(1, z, sides=sides)), class_id=3)
    assert is_inside_its_ellipse(placed, 1, z)
    assert placed.centres[0, 2] < 1.35 * z


def test_a_car_whose_wheels_the_bonnet_hides_is_near(detector):
    box = box_of(cuboid_corners(0, 9)).clip(max=(1242, 375, 1242, 300))
    settings = CameraSettings(mask="0,0.8 1,0.8 1,1 0,1", camera_height=1.65)
    frame = Frame(np.zeros((0, 0, 3), np.uint8), camera=pinhole())
    scene = Pipeline(detector, settings).build_scene(frame, result_of(detections_of(box)))
    assert is_inside_its_ellipse(scene.positions, 0, 9)
    assert scene.positions.centres[0, 2] < 10 < locate(box).centres[0, 2]


@pytest.mark.parametrize(("x", "z"), [(2.4, 3.1), (-3, 2.5), (3.5, 5), (0, 4.5), (-4, 4)])
def test_a_car_that_the_border_cuts_is_near(x, z):
    placed = locate(box_of(cuboid_corners(x, z)))
    assert is_inside_its_ellipse(placed, x, z)
    assert abs(placed.centres[0, 2] - z) < 1.6


def test_the_covariance_covers_an_unknown_heading():
    inside = {}
    for x, degrees in itertools.product((-7, -3, 0, 4, 8), range(0, 180, 10)):
        placed = locate(box_of(cuboid_corners(x, 15, np.radians(degrees))))
        inside[x, degrees] = is_inside_its_ellipse(placed, x, 15)
        assert placed.covariances[0, 2, 2] < 1.5**2
    assert np.mean(list(inside.values())) >= 0.85
    assert all(held for (_, degrees), held in inside.items() if degrees in (0, 90))


@pytest.mark.parametrize(
    ("stated", "named"),
    [
        (MOUNTED, False),
        (Extrinsics.pitched(1.65, 0.052), False),
        (Extrinsics.pitched(1.65, -0.052), False),
        (Extrinsics(1.0), True),
        (Extrinsics(16.5), True),
    ],
)
def test_a_wrong_mounting_is_estimated_or_named(stated, named):
    random, using, errors = np.random.default_rng(0), localizer(), []
    for _ in range(40):
        depths = random.uniform(9, 40, 4)
        cars = [
            cuboid_corners(random.uniform(-3, 3), z, 0, random.normal(CAR, CAR_DEVIATIONS))
            for z in depths
        ]
        placed = locate(list(map(box_of, cars)), stated, using=using)
        errors.append(
            np.linalg.norm(placed.centres, axis=1) / [np.linalg.norm(c.mean(0)) for c in cars]
        )
    assert np.median(errors[20:]) == pytest.approx(1, abs=0.03)
    assert ("contradicts the boxes" in placed.warning) == named


def test_a_roof_is_no_obstacle_but_an_object_of_unknown_size_keeps_its_bearing():
    roof = locate([422, 90, 666, 148])
    assert (roof.valid[0], np.isnan(roof.bearings).all()) == (False, True)
    assert locate([422, 90, 666, 148], Extrinsics(0.5)).valid[0]
    only_cars = Localizer(MODEL.classes, {"Car": PRIORS["Car"]}, RangeCalibration())
    unsized = locate([621.5, 180, 693.5, 300], using=only_cars, class_id=3)
    assert not unsized.valid[0]
    np.testing.assert_allclose(unsized.bearings, [[0, 0.1]], atol=1e-9)


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({"camera_height": 2}, Extrinsics.pitched(2, 0.1)),
        ({"camera_pitch": 0.2}, Extrinsics.pitched(1.5, 0.2)),
    ],
)
def test_height_and_pitch_each_override_only_themselves(detector, settings, wanted):
    frame = Frame(np.zeros((0, 0, 3)), camera=pinhole(), extrinsics=Extrinsics.pitched(1.5, 0.1))
    pipeline = Pipeline(detector, CameraSettings(**settings))
    assert pipeline.build_scene(frame, result_of(detections_of([]))).extrinsics == wanted


@pytest.mark.parametrize("down", [(0, 0, -1), (0, -1, 0), (0, 0.4, 0.92)])
def test_a_frame_that_is_not_optical_or_upright_gets_no_metres(detector, down):
    frame = Frame(np.zeros((0, 0, 3)), camera=pinhole(), extrinsics=Extrinsics(1.5, down))
    pipeline = Pipeline(detector, CameraSettings(camera_height=1.5))
    scene = pipeline.build_scene(frame, result_of(detections_of([300, 185, 400, 245])))
    assert "not an optical frame" in scene.localization_error
    assert (scene.positions.valid[0], scene.situation.plane) == (False, None)


def street_depths(x=1.0, z=20.0):
    """Return a tall car's box, and a depth image of it before a wall and behind a post."""
    box = box_of(cuboid_corners(x, z, sides=(1.8, 1.75, 3.9)))
    left, top, right, bottom = box.round().astype(int)
    depths = np.full(KITTI_SIZE[::-1], z + 9, np.float32)
    depths[top:bottom, left:right] = z - 1.75
    depths[:, (left + right) // 2 :][:, :8] = 7
    depths[:, :200], depths[:, -200:] = np.nan, 0
    return box, depths


def scan_of(depths, turn=0.0):
    rows, columns = np.mgrid[:375:3, :1242:2].reshape(2, -1)
    rays = np.column_stack([columns - 621, rows - 187.5, np.full(len(rows), 720)]) / 720
    to_optical = np.eye(4)
    to_optical[:3, :3], to_optical[:3, 3] = cv2.Rodrigues(np.array([0, turn, 0]))[0], (0, -0.1, 0)
    points = rays * depths[rows, columns, None] - to_optical[:3, 3]
    return Scan(points.astype(np.float32), "lidar", to_optical)


def test_points_of_the_object_and_not_of_a_post_or_a_wall_give_its_centre():
    box, depths = street_depths()
    alone = locate(box, None)
    assert alone.centres[0, 2] < 18.8
    for ranges in (scan_of(depths), Depth(depths), Depth(depths[::3, ::3])):
        placed = locate(box, None, ranges)
        assert placed.ranged[0]
        np.testing.assert_allclose(placed.centres[0, ::2], (1, 20), atol=0.4)
        assert placed.covariances[0, 2, 2] < 0.6**2 < alone.covariances[0, 2, 2]


def test_a_late_scan_counts_for_less():
    box, depths = street_depths()
    prompt, late = (locate(box, None, Depth(depths, lag_s)) for lag_s in (0, 0.1))
    assert late.covariances[0, 2, 2] > prompt.covariances[0, 2, 2] + 0.4


def test_points_that_do_not_fit_leave_the_cameras_estimate_and_say_why():
    (box, depths), using = street_depths(), localizer()
    for _ in range(20):
        turned = locate(box, None, scan_of(depths, np.radians(2)), using)
    behind = locate(box, None, scan_of(depths, np.pi))
    assert ("do not line up" in turned.warning, "no point" in behind.warning) == (True, True)
    for placed in (turned, behind):
        np.testing.assert_allclose(placed.centres, locate(box, None).centres)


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
    assert np.median(shifts) < 0.06


def test_the_lidar_of_a_real_drive_is_never_called_misaligned(detector, data):
    drive, pipeline = data / "kitti_raw/2011_09_26/2011_09_26_drive_0005_sync", Pipeline(detector)
    scenes = list(map(pipeline, islice(open_source(drive).frames(), 30)))
    assert [scene.warnings for scene in scenes] == [[]] * 30
    assert all(scene.positions.ranged.any() for scene in scenes)
