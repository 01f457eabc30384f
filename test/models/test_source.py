"""A second candidate source, which has no network, drives the whole pipeline."""

import io
import tarfile

import numpy as np
import pytest
from support import KITTI_SIZE, pinhole

from udet_ros import Detector
from udet_ros.io.camera_files import camera_lookup
from udet_ros.models.source import CandidateSource, SourceOutput
from udet_ros.pipeline import Pipeline
from udet_ros.structures.boxes import ious
from udet_ros.structures.calibration import Calibration, MethodCalibration, SizePrior
from udet_ros.structures.camera import Frame
from udet_ros.structures.detections import Candidates
from udet_ros.structures.letterbox import Letterbox

CAR = (1.8, 1.5, 3.9)
CALIBRATION = Calibration(
    # Each edge's deviation is 3% of the box, and scores stay as they are.
    methods={"redundancy": MethodCalibration(edge_weights={}, edge_biases=[np.log(0.03**2)] * 4)},
    size_priors={
        "Car": SizePrior(mean=CAR, covariance=np.diag([0.02, 0.02, 0.2]).tolist(), of_sides=True)
    },
)


class Replay(CandidateSource):
    """Replays lines of frame, left, top, right, bottom, score."""

    classes, has_variances, digest, backend = ("Car",), False, "0" * 64, "replay"

    def __init__(self, file):
        self.rows = np.loadtxt(file, delimiter=",")

    def __call__(self, image):
        rows = self.rows[self.rows[:, 0] == image[0, 0, 0]]
        letterbox = Letterbox.identity(image.shape[1], image.shape[0])
        return SourceOutput(Candidates(rows[:, 1:5], rows[:, 5:]), letterbox, image)


def replay(file, camera, count, folder):
    """Return the scenes of `count` frames at 10 Hz, which show their number in the first pixel."""
    CALIBRATION.save(folder / "calibration.safetensors")
    pipeline = Pipeline(
        Detector(Replay(file), Calibration.load(folder / "calibration.safetensors"))
    )
    image = np.zeros((*KITTI_SIZE[::-1], 3), np.uint8)
    image[100:200, 100:900] = 255
    scenes = []
    for number in range(count):
        image[0, 0] = number
        scenes.append(pipeline(Frame(image.copy(), stamp=(number + 1) * 10**8, camera=camera)))
    return scenes


def test_a_replayed_car_gets_a_covariance_metres_a_track_and_a_grid(tmp_path):
    """It approaches at 5 m/s, 2 m to the right, and the detector misses it in frame 15."""
    corners = np.array(list(np.ndindex(2, 2, 2))) * CAR - np.divide(CAR, 2)
    boxes, lines = [], []
    for number in range(20):
        points = corners + np.array([2, 0.9, 30 - 0.5 * number])
        pixels = 720 * points[:, :2] / points[:, 2:] + np.divide(KITTI_SIZE, 2)
        boxes.append(np.concatenate([pixels.min(axis=0), pixels.max(axis=0)]))
        if number != 15:
            lines.append(",".join(map(str, [number, *boxes[-1], 0.9])))
    scenes = replay(io.StringIO("\n".join(lines)), pinhole(), 20, tmp_path)

    last = scenes[-1]
    result, (left, top, right, bottom) = last.result, boxes[-1]
    assert (result.labels, result.method, result.calibrated) == (["Car"], "redundancy", True)
    assert (result.trust, result.state) == (None, "ok")
    np.testing.assert_allclose(result.detections.boxes, boxes[-1:])
    np.testing.assert_allclose(result.detections.scores, [0.9])
    extents = np.array([right - left, bottom - top] * 2)
    np.testing.assert_allclose(result.detections.edge_deviations[0], 0.03 * extents)
    row, column = int((top + bottom) / 8), int((left + right) / 8)
    assert result.heatmap[row, column] == pytest.approx(1 / 12)
    assert result.heatmap[0, 0] == 0

    np.testing.assert_allclose(last.positions.centres[0], (2, 0.9, 20.5), rtol=0.05)
    assert len(scenes[15].result.detections) == 0
    assert {int(i) for scene in scenes[5:] for i in scene.tracks.ids} == {1}
    np.testing.assert_allclose(last.tracks.velocities[0], (0, 0, -5), atol=1)
    assert last.grid.max() > 50 > scenes[0].grid.min()


def test_published_detections_are_located_and_tracked(data, tmp_path):
    """RRC's cars in KITTI's tracking sequence 0003, against that sequence's labels."""
    with tarfile.open(data / "kitti_tracks.tar.xz") as archive:
        names = ["calib/0003.txt", "detections/Car/0003.txt", "label_02/0003.txt"]
        archive.extractall(tmp_path, [archive.getmember(name) for name in names], filter="data")
    calibration, detections, labels = (tmp_path / name for name in names)
    scenes = replay(detections, camera_lookup(calibration)(""), 144, tmp_path)

    cars = [line.split() for line in labels.read_text().splitlines() if " Car " in line]
    range_errors, ids = [], {}
    for car in cars:
        scene = scenes[int(car[0])]
        overlaps = ious(np.array([car[6:10]], float), scene.result.detections.boxes)[0]
        if overlaps.max(initial=0) > 0.5:
            match = overlaps.argmax()
            range_errors.append(abs(scene.positions.centres[match, 2] / float(car[15]) - 1))
            ids.setdefault(car[1], []).append(scene.tracks.ids[match])
    under_main_id = sum(np.bincount(seen, minlength=2)[1:].max() for seen in ids.values())
    print(len(cars), len(range_errors), np.median(range_errors), under_main_id)
    assert len(range_errors) > 0.9 * len(cars)
    assert np.median(range_errors) < 0.1
    assert under_main_id > 0.85 * len(range_errors)
