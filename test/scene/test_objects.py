from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import RigidTransform, Rotation
from support import KITTI_SIZE, SEEDS, box_of, cuboid_corners, detections_of, pinhole, result_of

from udet_ros.pipeline import Pipeline
from udet_ros.scene.grid import CELL_M
from udet_ros.scene.objects import regions
from udet_ros.structures.camera import Frame
from udet_ros.structures.poses import Pose
from udet_ros.structures.transforms import OPTICAL_IN_BODY, Extrinsics

NO_PIXELS = np.zeros((0, 0, 3), np.uint8)
TALL = (1.75, 1.68, 4.3)


def drive(detector, camera_at, car_at, count=30, seed=0, missed=(), posed=True):
    """Return scenes at 10 Hz. The functions give x, y and yaw in odom at a time in seconds."""
    random, pipeline, scenes = np.random.default_rng(seed), Pipeline(detector), []
    for number in range(count):
        *place, yaw = camera_at(number / 10)
        body = RigidTransform.from_components([*place, 1.65], Rotation.from_euler("z", yaw))
        pose = body * OPTICAL_IN_BODY
        x, _, z = pose.inv().apply([*car_at(number / 10), 0])
        box = box_of(cuboid_corners(x, z, yaw, TALL))
        box += random.normal(0, 1, 4) * ((box > 0) & (box < KITTI_SIZE * 2))
        frame = Frame(
            NO_PIXELS,
            (number + 1) * 10**8,
            camera=pinhole(),
            extrinsics=Extrinsics(1.65),
            pose=Pose("odom", pose.as_matrix()) if posed else None,
        )
        found = detections_of([] if number in missed else box, 1.5)
        scenes.append(pipeline.build_scene(frame, result_of(found)))
    return scenes


def squared_error(objects, truth):
    error = np.concatenate([objects.positions[0, :2], objects.velocities[0, :2]]) - truth
    rows = np.ix_([0, 1, 3, 4], [0, 1, 3, 4])
    return error @ np.linalg.solve(objects.covariances[0][rows], error)


def is_marked(situation, x, y):
    cells, origin = situation.keep_out()
    return cells[int((y - origin[1]) / CELL_M), int((x - origin[0]) / CELL_M)] == 100


@pytest.mark.parametrize("seed", SEEDS)
def test_a_parked_car_that_is_passed_stays_parked(detector, seed):
    scenes = drive(detector, lambda t: (10 * t, 0, 0), lambda _: (33, -3), seed=seed)
    assert {scene.objects.ids[0] for scene in scenes} == {1}
    assert np.median([np.linalg.norm(scene.objects.velocities) for scene in scenes]) < 0.3
    assert scenes[-1].objects.moving_probabilities[0] < 0.2
    assert max(squared_error(scene.objects, (33, -3, 0, 0)) for scene in scenes) < 13.3
    np.testing.assert_allclose(scenes[20].tracks.velocities[0], (0, 0, -10), atol=1)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_car_that_keeps_its_distance_is_moving(detector, seed):
    arguments = detector, lambda t: (10 * t, 0, 0), lambda t: (20 + 10 * t, 0)
    last = drive(*arguments, seed=seed)[-1]
    assert last.objects.moving_probabilities[0] > 0.95
    assert squared_error(last.objects, (49, 0, 10, 0)) < 13.3
    assert last.objects.ages[0] == pytest.approx(2.9)
    relative = drive(*arguments, seed=seed, posed=False)[-1]
    assert (relative.situation.fixed, relative.objects.moving_probabilities[0]) == (False, 0.5)
    assert np.linalg.norm(relative.objects.velocities) < 1


def test_more_frames_do_not_average_away_an_unknown_size(detector):
    last = drive(detector, lambda _: (0, 0, 0), lambda _: (30, 0), count=100)[-1]
    assert last.objects.covariances[0, 0, 0] > 0.6 * last.positions.covariances[0, 2, 2]


def test_a_sharp_turn_keeps_the_id_of_a_distant_car(detector):
    scenes = drive(detector, lambda t: (0, 0, max(t - 0.5, 0) * 1.2), lambda _: (60, 10), count=11)
    assert {scene.tracks.ids[0] for scene in scenes} == {1}


def test_a_missed_car_coasts_in_the_keep_out_grid_and_then_expires(detector):
    scenes = drive(detector, lambda _: (0, 0, 0), lambda t: (20, t - 3), 40, missed=range(25, 40))
    coasting = scenes[25:35]
    assert [len(scene.objects) for scene in scenes[25:]] == [1] * 10 + [0] * 5
    assert (np.diff([scene.objects.covariances[0].trace() for scene in coasting]) > 0).all()
    assert coasting[-1].objects.unseen_for[0] == pytest.approx(1)
    assert coasting[-1].objects.existences[0] == pytest.approx(0.9 / np.e)
    assert all(is_marked(coasting[-1].situation, 20 + x, 0.4 + y) for x in (-2, 2) for y in (-1, 1))
    assert (scenes[-1].situation.keep_out().cells == -1).all()

    stale = [scenes[24].situation.coasted(seconds) for seconds in (0.7, 1.1)]
    assert [(s.state, len(s.objects)) for s in stale] == [("stale", 1), ("stale", 0)]
    assert stale[0].objects.positions[0, 1] == pytest.approx(0.1, abs=0.4)


@pytest.mark.parametrize("jump", [(3, 0, 0), (0, 0.8, 0), (0, 0, 0.3)])
def test_a_jump_of_the_pose_starts_new_tracks_and_is_no_velocity(detector, jump):
    scenes = drive(detector, lambda t: np.multiply(jump, t > 1), lambda _: (30, 0), count=13)
    assert scenes[-1].objects.ids[0] > scenes[10].objects.ids[0]
    assert np.linalg.norm(scenes[-1].objects.velocities) < 1


def test_a_detection_without_a_position_blocks_its_whole_bearing(detector):
    sizes = {"Car": detector.calibration.size_priors["Car"]}
    partial = type(detector)(detector.model, detector.calibration.updated(size_priors=sizes))
    frame = Frame(NO_PIXELS, camera=pinhole(), extrinsics=Extrinsics(1.65))
    found = detections_of([261, 150, 333, 300], class_id=3)  # 0.4 to 0.5 to the left.
    situation = Pipeline(partial).build_scene(frame, result_of(found)).situation
    assert all(is_marked(situation, x, 0.45 * x) for x in (3, 20, 75))
    assert not any(is_marked(situation, x, y) for x, y in ((20, 0), (20, -9), (-20, -9)))


def test_a_region_grows_with_the_confidence_but_a_far_one_never_reaches_the_camera(detector):
    objects = drive(detector, lambda _: (0, 0, 0), lambda _: (70, 0), count=1)[0].objects
    objects.covariances[0, 0, 0] = 25.0**2
    narrow, wide = (regions(objects, np.eye(4)[:2], np.zeros(2), c)[0] for c in (0.9, 0.99))
    assert all(cv2.pointPolygonTest(wide.astype("f4"), p.tolist(), False) > 0 for p in narrow)
    assert 5 < wide[:, 0].min() < 20


def test_a_faster_camera_confirms_no_weaker_detections(detector):
    found = replace(detections_of([600, 150, 700, 230]), scores=np.array([0.15]))
    for rate_hz in (10, 60):
        pipeline = Pipeline(detector)
        for number in range(rate_hz):
            frame = Frame(NO_PIXELS, (number + 1) * 10**9 // rate_hz, camera=pinhole())
            assert pipeline.build_scene(frame, result_of(found)).tracks.ids[0] == 0


@pytest.mark.parametrize("seed", SEEDS)
def test_noise_in_the_range_does_not_pull_a_distant_track_toward_the_camera(detector, seed):
    scenes = drive(detector, lambda t: (5 * t, 0, 0), lambda _: (75, 2), count=40, seed=seed)[10:]
    filtered = [scene.objects.positions[0, 0] - scene.frame.pose.matrix[0, 3] for scene in scenes]
    measured = [scene.positions.centres[0, 2] for scene in scenes]
    assert np.mean(filtered) == pytest.approx(np.mean(measured), rel=0.04)
