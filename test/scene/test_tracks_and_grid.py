from dataclasses import replace

import numpy as np
import pytest
from support import SEEDS, detections_of, pinhole, positions_of, result_of

from udet_ros.pipeline import Pipeline
from udet_ros.scene.grid import CELL_M, ORIGIN_M, SHAPE, Footprints, risk_grid
from udet_ros.scene.localization import Positions
from udet_ros.scene.tracking import KalmanTracker, Viewpoint
from udet_ros.settings import CameraSettings
from udet_ros.structures.camera import Frame
from udet_ros.structures.transforms import LEVEL

TENTH = 10**8
BLANK = np.zeros((375, 1242, 3), np.uint8)


def step(tracker, tenths, boxes, deviation=2.0):
    found = detections_of(boxes, deviation)
    return tracker(found, Positions.unknown(len(found)), Viewpoint(tenths * TENTH))


@pytest.mark.parametrize("seed", SEEDS)
def test_ids_survive_crossing_and_dropped_frames(seed):
    random, tracker = np.random.default_rng(seed), KalmanTracker()
    for tenth in [*range(1, 12), *range(16, 40)]:
        boxes = [
            [15 * tenth, 100, 15 * tenth + 80, 160],
            [600 - 15 * tenth, 110, 690 - 15 * tenth, 185],
        ]
        order = random.permutation(2) if tenth > 1 else np.arange(2)
        ids = step(tracker, tenth, np.array(boxes)[order] + random.normal(0, 2, (2, 4))).ids
        assert ids.tolist() == (order + 1).tolist()


def test_a_missed_object_is_not_reported_and_keeps_its_id_for_a_second():
    tracker, box = KalmanTracker(), [100, 100, 160, 150]
    assert step(tracker, 1, box).ids.tolist() == [1]
    assert step(tracker, 2, []).ids.tolist() == []
    assert step(tracker, 6, box).ids.tolist() == [1]
    step(tracker, 12, [])
    step(tracker, 18, [])
    assert step(tracker, 19, box).ids.tolist() == [2]


def test_time_that_jumps_back_resets_and_never_reuses_an_id():
    tracker, box = KalmanTracker(), [100, 100, 160, 150]
    assert [step(tracker, tenth, box).ids[0] for tenth in (5, 6, 1, 2, 2)] == [1, 1, 2, 2, 3]


def test_a_jump_is_forgiven_only_in_a_detection_that_says_it_is_loose():
    def last_id(deviation):
        tracker = KalmanTracker()
        for tenth in range(1, 9):
            step(tracker, tenth, [100, 100, 160, 150], 0.5)
        return step(tracker, 9, [100, 130, 160, 180], deviation).ids[0]

    assert (last_id(15), last_id(0.5)) == (1, 2)


@pytest.mark.parametrize("seed", SEEDS)
def test_velocity_converges_inside_its_covariance(seed):
    random, tracker, truth = np.random.default_rng(seed), KalmanTracker(), np.array([1.0, 0, -8])
    for tenth in [0, 1, 2, 5, 6, *range(9, 25)]:
        centre = np.array([2, 1, 40]) + truth * tenth / 10 + random.normal(0, 0.3, (1, 3))
        placed = positions_of(centre, np.eye(3) * 0.09)
        tracks = tracker(detections_of([100, 100, 160, 150]), placed, Viewpoint(tenth * TENTH))
        assert tracks.velocity_valid[0] == (tenth > 0)
    error = tracks.velocities[0] - truth
    assert np.linalg.norm(error) < 3
    assert error @ np.linalg.solve(tracks.covariances[0], error) < 11


@pytest.mark.parametrize("seed", SEEDS)
def test_the_grid_matches_sampling(seed):
    random = np.random.default_rng(seed)
    centres, sizes = random.uniform((5, -6), (14, 6), (3, 2)), random.uniform(0.6, 4, (3, 2))
    roots = random.normal(0, 1, (3, 2, 2)) * [[1.5], [0.6]]
    covariances, scores = roots @ roots.swapaxes(1, 2) + 0.01 * np.eye(2), random.uniform(0.3, 1, 3)
    grid = risk_grid(Footprints(np.arange(3), centres, covariances, sizes), scores)
    xs, ys = (ORIGIN_M[axis] + (np.arange(SHAPE[1 - axis]) + 0.5) * CELL_M for axis in (0, 1))
    free = np.ones(SHAPE)
    for centre, covariance, size, score in zip(centres, covariances, sizes, scores, strict=True):
        x, y = random.multivariate_normal(centre, covariance, 8000).T[..., None]
        columns, rows = abs(xs - x) < (size[0] + CELL_M) / 2, abs(ys - y) < (size[1] + CELL_M) / 2
        free *= 1 - score * (rows.T.astype(np.float32) @ columns) / 8000
    assert np.abs(grid.clip(0) - 100 * (1 - free)).max() < 6
    assert not (grid == 0).any()
    assert (grid[free == 1] <= 1).all()


def scene_of(detector, state="ok", **settings):
    pipeline = Pipeline(detector, CameraSettings(camera_height=1.65, **settings))
    boxes = [[300, 185, 400, 245], [500, 330, 700, 375]]
    return pipeline.build_scene(
        Frame(BLANK, camera=pinhole()), result_of(detections_of(boxes), state=state)
    )


def test_a_car_on_the_left_lies_at_positive_y_and_the_bonnet_is_masked(detector):
    scene = scene_of(detector, mask="0,0.85 1,0.85 1,1 0,1")
    assert len(scene.result.detections) == 1
    row, column = np.unravel_index(scene.grid.argmax(), SHAPE)
    x, _, z = scene.positions.centres[0]
    np.testing.assert_allclose(ORIGIN_M + np.array([column, row]) * CELL_M, (z, -x), atol=1.5)
    assert x < -5


def test_a_blind_frame_gives_a_grid_that_is_all_unknown(detector):
    assert (scene_of(detector, state="blind").grid == -1).all()


def test_a_footprint_is_as_long_along_the_road_as_its_object():
    covariances, sizes = np.diag([1.0, 2, 9])[None], np.array([[1.8, 1.5, 4.2]])
    placed = replace(positions_of([-3, 1, 20], covariances), sizes=sizes)
    footprints = Footprints.of(placed, LEVEL)
    assert (footprints.centres.tolist(), footprints.sizes.tolist()) == ([[20, 3]], [[4.2, 1.8]])
    assert footprints.covariances.tolist() == [[[9, 0], [0, 1]]]


def test_a_new_image_size_starts_new_tracks(detector):
    pipeline, found = Pipeline(detector), detections_of([300, 185, 400, 245])
    ids = [
        pipeline.build_scene(Frame(BLANK, tenth * TENTH), result_of(found, size)).tracks.ids[0]
        for tenth, size in enumerate([(1242, 375), (1242, 375), (1920, 1080)], 1)
    ]
    assert ids == [1, 1, 2]
