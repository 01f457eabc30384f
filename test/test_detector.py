import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from support import counterparts

from benchmarks.stages import without_variances
from udet_ros import Detector, UdetError
from udet_ros.evaluation.corruptions import SEVERE
from udet_ros.io.images import list_images, read_image
from udet_ros.models.letterbox import Letterbox
from udet_ros.models.ssd.file import Model
from udet_ros.settings import Settings
from udet_ros.structures.calibration import METHODS


@pytest.mark.parametrize("method", METHODS)
def test_a_street_gives_vehicles_with_covariances(detector, street, method):
    result = detector.tuned(method=method)(street)
    found = result.detections
    assert (result.method, result.calibrated) == (method, True)
    assert result.labels[0] in ("Car", "Van")
    assert (np.diff(found.scores) <= 0).all()
    assert (np.linalg.eigvalsh(found.box_covariances) > 0).all()
    assert (result.heatmap.shape, result.heatmap.dtype) == ((68, 160), np.float32)
    assert 0 < result.heatmap.max() <= 0.25


def test_output_depends_only_on_the_image(detector, street):
    first = detector(street)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(detector, [street, 255 - street, street[:-3, :-5]] * 3))
    for again in results[::3]:
        assert np.array_equal(again.detections.box_covariances, first.detections.box_covariances)
        assert np.array_equal(again.heatmap, first.heatmap)


@pytest.mark.parametrize("factor", [2, 6])
def test_boxes_and_covariances_are_in_the_images_pixels(detector, street, factor):
    large = cv2.resize(street, None, fx=factor, fy=factor)
    base = detector(street).detections
    found = detector(large).detections
    found = type(found)(
        found.boxes / factor, found.box_covariances / factor**2, *list(vars(found).values())[2:]
    )
    sure, same = counterparts(base, found)
    assert (np.abs(same.boxes - sure.boxes) < 2 * sure.edge_deviations + 1).all()
    assert 0.7 < np.median(same.edge_deviations / sure.edge_deviations) < 1.4


@pytest.mark.parametrize(
    "size", [(640, 480), (1920, 1080), (3840, 2160), (720, 1280), (333, 77), (1, 1)]
)
def test_any_size_keeps_its_aspect_ratio(street, size):
    scaling = Letterbox.fit(*size, Settings().pixel_budget)
    assert scaling.zoom[0] == pytest.approx(scaling.zoom[1], rel=0.002)
    result = Detector.load(backend="torch", device="cpu", min_score=0)(cv2.resize(street, size))
    boxes = result.detections.boxes
    assert result.image_size == size
    assert ((boxes >= 0) & (boxes <= np.tile(size, 2) + 1e-6)).all()


def test_the_cuts_drop_only_what_they_name(detector, street):
    every = detector.tuned(min_score=0)(street).detections
    limit = float(np.median(every.own_class_variances))
    kept = detector.tuned(min_score=0.02, max_class_variance=limit)(street).detections
    wanted = every[(every.scores >= 0.02) & (every.own_class_variances <= limit)]
    assert 0 < len(kept) < len(every)
    assert np.array_equal(kept.boxes, wanted.boxes)


def test_a_model_without_variances_uses_redundancy(detector, street, tmp_path, caplog):
    without_variances(Model.load()).save(tmp_path / "plain.safetensors")
    result = Detector.load(tmp_path / "plain.safetensors", backend="torch")(street)
    assert (result.method, result.calibrated) == ("redundancy", False)
    assert result.labels[0] in ("Car", "Van")
    assert (np.linalg.eigvalsh(result.detections.box_covariances) > 0).all()
    assert result.heatmap.max() > 0
    assert "not calibrated" in caplog.text
    with pytest.raises(UdetError, match="needs variance outputs"):
        Detector.load(tmp_path / "plain.safetensors", method="fused")


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (None, "NumPy array"),
        (np.zeros((9, 9), np.uint8), "H x W x 3"),
        (np.zeros((9, 9, 3)), "float64"),
        (np.broadcast_to(np.uint8(0), (9000, 9000, 3)), "limit is 40 megapixels"),
    ],
)
def test_a_bad_image_names_its_fault(detector, image, cause):
    with pytest.raises(UdetError, match=cause):
        detector(image)


@pytest.mark.parametrize("level", [0, 114, 255])
def test_a_blank_frame_is_blind(detector, street, level):
    result = detector(np.full_like(street, level))
    assert (result.state, result.trust) == ("blind", 0)


def test_trust_passes_a_clean_drive_and_flags_it_spoiled(detector, drive):
    for path in list(list_images(drive / "image_02/data").values())[::4]:
        image = read_image(path)
        assert detector(image).state == "ok"
        states = {name: detector(spoil(image)).state for name, spoil in SEVERE.items()}
        assert states["covered"] == states["black"] == "blind"
        assert "ok" not in states.values()


def test_another_camera_is_never_blind_and_its_nights_are_degraded(detector, data):
    images = map(read_image, sorted((data / "bdd100k/images").iterdir()))
    states = [detector(image).state for image in images]
    assert "blind" not in states
    assert {states[night] for night in (1, 2, 12, 14, 17, 22)} == {"degraded"}


def test_a_warm_start_imports_neither_torch_nor_ros_nor_telemetry(detector):
    detector.warm_up(640, 272)
    code = (
        "import sys, udet_ros; udet_ros.Detector.load(device='cpu').warm_up(640, 272);"
        "print([n for n in ('torch', 'rclpy', 'openvino_telemetry') if sys.modules.get(n)])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
