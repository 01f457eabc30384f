import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support import blotches, counterparts

from benchmarks.stages import without_variances
from udet_ros import Detector, UdetError
from udet_ros.evaluation.corruptions import SEVERE
from udet_ros.io.images import list_images, read_image
from udet_ros.models.source import CandidateSource, SourceOutput
from udet_ros.models.ssd.file import Model
from udet_ros.settings import Settings
from udet_ros.structures.calibration import METHODS, Calibration, MethodCalibration
from udet_ros.structures.detections import Candidates
from udet_ros.structures.letterbox import Letterbox

IMAGE = blotches(384, 128)


class Fixed(CandidateSource):
    """Sees `IMAGE` at half size: a sure box that leaves the image, and a doubtful one."""

    classes, has_variances, digest, backend = ("a", "b"), True, "0" * 64, "fixed"
    provenance = {"training_drives": ["x"]}

    def __init__(self, **changes):
        letterbox = Letterbox((384, 128), (192, 64), (192, 96))
        candidates = Candidates(
            boxes=np.array([[100.0, 10, 140, 80], [0, 0, 48, 48]]),
            probabilities=np.array([[0.9, 0], [0, 0.4]]),
            box_variances=np.full((2, 4), 9.0),
            class_variances=np.full((2, 2), 0.01),
        )
        maps = {"heatmap": np.full((6, 12), 0.2, np.float32)}
        output = SourceOutput(candidates, letterbox, letterbox.resize(IMAGE), maps, np.zeros(2))
        self.output = replace(output, **changes)

    def __call__(self, image):
        return self.output


def test_a_sources_candidates_are_clipped_and_brought_to_the_images_pixels():
    found = Detector(Fixed()).tuned(method="attenuation")(IMAGE).detections
    np.testing.assert_allclose(found.boxes, [[200, 20, 280, 128], [0, 0, 96, 96]])
    np.testing.assert_allclose(found.box_covariances, [36 * np.eye(4)] * 2)


def test_the_calibration_sets_the_order_and_the_default_cut():
    biases = {"a": np.log(1 / 9), "b": np.log(6)}
    fused = MethodCalibration(edge_weights={}, class_score_biases=biases, min_score=0.6)
    detector = Detector(Fixed(), Calibration(methods={"fused": fused}))
    np.testing.assert_allclose(detector.tuned(min_score=0)(IMAGE).detections.scores, [0.8, 0.5])
    assert detector(IMAGE).labels == ["b"]
    assert (detector.calibrated, detector.tuned(method="redundancy").calibrated) == (True, False)


def test_the_heatmap_is_the_sources_own_unless_the_method_is_redundancy():
    np.testing.assert_allclose(Detector(Fixed())(IMAGE).heatmap, np.full((32, 96), 0.2), rtol=1e-5)
    heatmap = Detector(Fixed()).tuned(method="redundancy")(IMAGE).heatmap
    assert (heatmap[4, 4], heatmap[4, 90]) == (pytest.approx(1 / 12), 0)
    assert Detector(Fixed(maps={})).tuned(method="attenuation")(IMAGE).heatmap[
        4, 4
    ] == pytest.approx(0.01)


def test_outer_boxes_follow_the_confidence_and_say_if_they_are_calibrated():
    fused = MethodCalibration(edge_weights={"learned": 1}, outer_margins={0.9: 1, 0.99: 2})
    detector = Detector(Fixed(), Calibration(methods={"fused": fused}))
    for confidence, box in ((0.99, [188, 8, 292, 128]), (0.9, [194, 14, 286, 128])):
        result = detector.tuned(confidence=confidence)(IMAGE)
        np.testing.assert_allclose(result.detections.outer_boxes[0], box)
        assert (result.confidence, result.outer_boxes_calibrated) == (confidence, True)
    assert not Detector(Fixed())(IMAGE).outer_boxes_calibrated


def miss_map_of(blocked=-1, inverted=-5, settings=None, **changes):
    """The network sees a road user at the top right, with odds of 4, and elsewhere odds of 1/9."""
    coverage = np.full((12, 24), np.log(1 / 9), np.float32)
    coverage[:4, 19:] = np.log(4)
    maps = {"coverage": coverage, "blocked": blocked, "inverted": inverted}
    maps |= {name: np.broadcast_to(maps[name], (6, 12)) for name in ("blocked", "inverted")}
    fused = MethodCalibration(edge_weights={}, miss_weights={"coverage": 1})
    source = Fixed(maps=maps, **changes)
    return Detector(source, Calibration(methods={"fused": fused}), settings)(IMAGE).miss_map


def test_the_miss_map_is_in_the_images_pixels_and_zero_inside_confident_detections():
    miss_map = miss_map_of()
    assert (miss_map.shape, miss_map.dtype) == ((32, 96), np.float32)
    np.testing.assert_allclose(miss_map[[5, 25, 25], [90, 90, 35]], [0.8, 0.1, 0.1], rtol=1e-5)
    wanted = np.zeros((32, 96), bool)
    wanted[5:, 50:70] = wanted[:24, :24] = True
    assert np.array_equal(miss_map == 0, wanted)


def test_a_detection_that_a_cut_drops_no_longer_clears_the_miss_map():
    miss_map = miss_map_of(settings=Settings(min_score=0.5))
    assert (miss_map[10, 10], miss_map[10, 60]) == (pytest.approx(0.1), 0)


def test_the_miss_map_rules_nothing_out_where_the_camera_cannot_see():
    mud = np.where(np.arange(12) >= 10, 5.0, -5.0)
    assert miss_map_of(blocked=mud)[25, [35, 90]].tolist() == [pytest.approx(0.1), 1]
    assert (miss_map_of(inverted=1) == 1).all()
    assert (miss_map_of(resized_image=np.zeros((64, 192, 3), np.uint8)) == 1).all()


def test_a_model_without_a_calibrated_coverage_map_has_no_miss_map():
    fused = MethodCalibration(edge_weights={}, miss_weights={"coverage": 1})
    assert Detector(Fixed(), Calibration(methods={"fused": fused}))(IMAGE).miss_map is None
    assert Detector(Fixed(maps={"coverage": np.zeros((12, 24))}))(IMAGE).miss_map is None


@pytest.mark.parametrize(
    "change",
    [
        {"candidates": Candidates(np.full((1, 4), np.nan), np.ones((1, 2)))},
        {"maps": {"coverage": np.full((12, 24), np.inf)}},
        {"scene_features": np.array([0, np.nan])},
    ],
)
def test_any_output_that_is_not_finite_is_an_error(change):
    with pytest.raises(UdetError, match="not finite"):
        Detector(Fixed(**change))(IMAGE)


def test_provenance_has_the_training_and_the_calibration_drives():
    detector = Detector(Fixed(), Calibration(provenance={"calibration_drives": ["y"]}))
    assert detector.provenance == {"training_drives": ["x"], "calibration_drives": ["y"]}


@pytest.mark.parametrize("method", METHODS)
def test_a_street_gives_vehicles_with_covariances(detector, street, method):
    result = detector.tuned(method=method)(street)
    found = result.detections
    assert (result.method, result.calibrated) == (method, True)
    assert result.labels[0].lower() in ("car", "van")
    assert (np.diff(found.scores) <= 0).all()
    assert (np.linalg.eigvalsh(found.box_covariances) > 0).all()
    assert (result.heatmap.shape, result.heatmap.dtype) == ((68, 160), np.float32)
    assert 0 < result.heatmap.max() <= 0.25
    if method == "redundancy":  # It heats all of any lone box, and a coarse one is large.
        assert result.heatmap.min() == 0
    else:
        assert np.quantile(result.heatmap, 0.25) < 0.1 * result.heatmap.max()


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
    covariances = found.box_covariances / factor**2
    found = replace(found, boxes=found.boxes / factor, box_covariances=covariances)
    sure, same = counterparts(base, found)
    assert (np.abs(same.boxes - sure.boxes) < 2 * sure.edge_deviations + 1).all()
    assert 0.7 < np.median(same.edge_deviations / sure.edge_deviations) < 1.4


@pytest.mark.parametrize(
    "size", [(640, 480), (1920, 1080), (3840, 2160), (720, 1280), (333, 77), (1, 1)]
)
def test_any_size_keeps_its_aspect_ratio(street, size):
    letterbox = Letterbox.fit(*size, Settings().pixel_budget)
    assert letterbox.zoom[0] == pytest.approx(letterbox.zoom[1], rel=0.002)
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
    assert result.labels[0].lower() in ("car", "van")
    assert (np.linalg.eigvalsh(result.detections.box_covariances) > 0).all()
    assert 0 < result.heatmap.max() <= 0.25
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


def test_another_camera_is_never_blind_even_at_night(detector, data):
    images = map(read_image, sorted((data / "bdd100k/images").iterdir()))
    assert "blind" not in [detector(image).state for image in images]


def test_a_warm_start_imports_neither_torch_nor_ros_nor_telemetry(detector):
    detector.warm_up(640, 272)
    code = (
        "import sys, udet_ros; udet_ros.Detector.load(device='cpu').warm_up(640, 272);"
        "print([n for n in ('torch', 'rclpy', 'openvino_telemetry') if sys.modules.get(n)])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
