import json
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import onnx
import onnx_support as graphs
import pytest
from onnx_support import BOX, ULTRALYTICS, red_image
from support import blotches, label_line, needs_onnxruntime, pinhole, udet

from udet_ros import Detector, UdetError
from udet_ros.io.images import write_image
from udet_ros.models.imported.coco import COCO, RiderJoiner
from udet_ros.pipeline import Pipeline
from udet_ros.structures.camera import Frame
from udet_ros.structures.detections import Candidates
from udet_ros.structures.transforms import Extrinsics

# Where the car is in a 256x128 image, by how that is fitted into 64x64.
CENTRED = (BOX - (0, 16, 0, 16)) * 4
STRETCHED = BOX * (4, 2, 4, 2)
POSE = ULTRALYTICS | {"task": "pose", "kpt_shape": "[17, 3]"}
LAYOUTS = {
    "ultralytics": (graphs.dense, CENTRED),
    "without metadata": (partial(graphs.dense, metadata={}), CENTRED),
    "half": (partial(graphs.dense, dtype=np.float16), CENTRED),
    "segments": (
        partial(graphs.dense, extra=32, metadata=ULTRALYTICS | {"task": "segment"}),
        CENTRED,
    ),
    "key points": (partial(graphs.dense, extra=51, metadata=POSE), CENTRED),
    "end to end": (graphs.end_to_end, CENTRED),
    "its RT-DETR": (partial(graphs.ultralytics_detr, scores=[0.9, 2]), STRETCHED),
    "its older RT-DETR": (
        partial(graphs.ultralytics_detr, scores=graphs.one_hot(80, 2)),
        STRETCHED,
    ),
    "YOLOv5": (graphs.with_objectness, CENTRED),
    "DETR": (
        partial(
            graphs.set_predictor,
            names=("pred_boxes", "logits"),
            count=92,
            inputs=[("pixel_mask", (1, 64, 64))],
        ),
        STRETCHED,
    ),
    "RF-DETR": (partial(graphs.set_predictor, names=("dets", "labels"), count=91), STRETCHED),
    "RT-DETR's logits": (
        partial(graphs.set_predictor, names=("pred_boxes", "logits"), count=80, red=1),
        STRETCHED,
    ),
    "RT-DETR": (graphs.rt_detr, STRETCHED),
}


@pytest.mark.parametrize("backend", ["auto", pytest.param("onnxruntime", marks=needs_onnxruntime)])
@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_gives_the_car_in_the_images_pixels(tmp_path, name, backend):
    write, box = LAYOUTS[name]
    detector = Detector.load(write(tmp_path / "yolox.onnx"), device="cpu", backend=backend)
    result = detector(red_image())
    assert result.labels == ["car"]
    np.testing.assert_allclose(result.detections.boxes[0], box, atol=0.01)
    assert result.detections.scores[0] == pytest.approx(0.9, abs=0.01)
    assert not result.calibrated
    assert not len(detector(red_image()[..., ::-1].copy()).detections)
    dense = "DETR" not in name and name != "end to end"
    assert result.method == ("redundancy" if dense else "size_and_score")
    assert (result.heatmap is not None, result.miss_map) == (dense, None)
    shares = result.detections.edge_deviations / np.tile(box[2:] - box[:2], 2)
    assert ((shares > 0.03) & (shares < 0.15)).all()


def test_yolox_is_decoded_and_takes_bgr_at_the_top_left(tmp_path):
    result = Detector.load(graphs.yolox(tmp_path / "a.onnx"))(red_image(256, 192))
    np.testing.assert_allclose(result.detections.boxes, [BOX * 4], atol=0.01)


def test_a_graph_of_any_size_follows_the_pixel_budget(tmp_path):
    path = graphs.dense(tmp_path / "a.onnx", shape=("batch", 3, "height", "width"))
    result = Detector.load(path, pixel_budget=128 * 256)(red_image(512, 256))
    np.testing.assert_allclose(result.detections.boxes, [BOX * 2], atol=0.01)


def test_a_yaml_file_names_classes_or_describes_a_whole_layout(tmp_path):
    graphs.with_objectness(tmp_path / "named.onnx", classes=3)
    graphs.with_objectness(tmp_path / "odd.onnx", rows=50)
    (tmp_path / "named.yaml").write_bytes(
        b"\xef\xbb\xbfonnx: named.onnx\r\nclasses: [1, b, cone]\r\n"
    )
    (tmp_path / "odd.yaml").write_text(
        "{onnx: odd.onnx, classes: coco, outputs: [output], scores: objectness_first, "
        "resize: stretch}"
    )
    assert Detector.load(tmp_path / "named.yaml")(red_image()).labels == ["cone"]
    result = Detector.load(tmp_path / "odd.yaml")(red_image())
    np.testing.assert_allclose(result.detections.boxes, [STRETCHED], atol=0.01)
    (tmp_path / "odd.yaml").write_text("{onnx: odd.onnx, classes: coco, outputs: [output]}")
    with pytest.raises(UdetError, match="should have 84 numbers"):
        Detector.load(tmp_path / "odd.yaml")


def cut_off(path):
    path.write_bytes(graphs.dense(path).read_bytes()[:5000])


def external(path, location):
    model = onnx.load(graphs.dense(path))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    shutil.copy(path.parent / "weights.bin", path.parent.parent)
    model = onnx.load(path, load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = location.format(above=path.parent.parent)
    path.write_bytes(model.SerializeToString())


def with_metadata(**entries):
    return partial(graphs.dense, metadata=ULTRALYTICS | entries)


REFUSED = {
    "cut off": cut_off,
    "is not an ONNX file": lambda path: path.write_bytes(b""),
    "no ONNX file at": lambda path: None,
    "outside its folder": partial(external, location="../weights.bin"),
    "or outside its folder": partial(external, location="{above}/weights.bin"),
    "oriented boxes": with_metadata(task="obb"),
    "a classifier": with_metadata(task="classify"),
    "not a literal": with_metadata(names="dict(enumerate('abc'))"),
    "not a detector": lambda path: graphs.write_graph(path, {"out": [np.zeros((1, 1000))] * 2}),
    "unknown or ambiguous": partial(graphs.with_objectness, rows=graphs.CELLS),
    "does not name its classes": partial(graphs.with_objectness, classes=3),
    "softmax or a sigmoid": partial(graphs.set_predictor, names=("pred_boxes", "logits"), count=9),
    "without suppression": partial(graphs.dense, plugin="EfficientNMS_TRT"),
    "batch of 1": partial(graphs.dense, shape=(8, 3, 64, 64)),
    "one colour image": partial(graphs.dense, shape=(1, 1, 64, 64)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_file_that_cannot_be_used_is_refused_at_once_with_the_cause(tmp_path, cause):
    path = tmp_path / "models/a.onnx"
    path.parent.mkdir()
    REFUSED[cause](path)
    with pytest.raises(UdetError, match=cause):
        Detector.load(path)


def test_weights_may_lie_beside_the_graph(tmp_path):
    (tmp_path / "models").mkdir()
    external(tmp_path / "models/a.onnx", "weights.bin")
    assert Detector.load(tmp_path / "models/a.onnx")(red_image()).labels == ["car"]


def test_scores_that_are_not_numbers_are_no_empty_road(tmp_path):
    tables = graphs.planted(graphs.background(84, 84), np.full(84, np.nan))
    outputs = {"output0": [table.swapaxes(1, 2) for table in tables]}
    detector = Detector.load(graphs.write_graph(tmp_path / "a.onnx", outputs, metadata=ULTRALYTICS))
    with pytest.raises(UdetError, match="not from 0 to 1"):
        detector(red_image())


def candidates(*objects):
    names, boxes = zip(*objects, strict=True)
    return Candidates(np.array(boxes, float), 0.8 * np.eye(80)[[COCO.index(n) for n in names]])


@pytest.mark.parametrize(("bike", "joined"), [("bicycle", "cyclist"), ("motorcycle", "motorcycle")])
def test_a_rider_and_their_bike_are_one_object_but_a_passer_by_is_not(bike, joined):
    join = RiderJoiner(COCO)
    found = join(
        candidates(
            ("person", (110, 20, 140, 100)),
            ("person", (111, 21, 141, 100)),
            (bike, (100, 60, 160, 112)),
            ("person", (300, 20, 330, 112)),
            (bike, (335, 60, 395, 112)),
        )
    )
    kept = found.probabilities.any(axis=1)
    names = [join.classes[number] for number in found.probabilities[kept].argmax(axis=1)]
    assert names == [joined, joined, "person", bike]
    assert found.boxes[:2].tolist() == [[100, 20, 160, 112], [100, 21, 160, 112]]


@pytest.mark.parametrize(
    ("name", "placed", "kept_out"),
    [("car", True, True), ("dog", False, True), ("traffic light", False, False)],
)
def test_road_users_get_metres_and_scenery_blocks_nothing(tmp_path, name, placed, kept_out):
    names = repr(dict(enumerate(["person", "bus", name, *map(str, range(77))])))
    detector = Detector.load(with_metadata(names=names)(tmp_path / "a.onnx"))
    frame = Frame(
        red_image(), 1, "camera", camera=pinhole((256, 128), 400), extrinsics=Extrinsics(0.4)
    )
    scene = Pipeline(detector)(frame)
    assert scene.positions.valid.tolist() == [placed]
    assert (scene.situation.keep_out().cells == 100).any() == kept_out
    if placed:  # It is 64 px tall, and a car about 1.5 m.
        assert 9 < scene.positions.centres[0, 2] < 14


def test_calibration_removes_the_bias_and_is_tied_to_the_file(tmp_path):
    model, data = graphs.dense(tmp_path / "a.onnx"), tmp_path / "data"
    for folder in ("ImageSets", "training/image_2", "training/label_2"):
        (data / folder).mkdir(parents=True)
    random, truth = np.random.default_rng(0), np.add(CENTRED, (6, 0, 6, 0))
    for number in range(150):
        image = blotches(256, 128, number)
        image[48:80, 112:144] = 0, 0, 255
        write_image(data / f"training/image_2/{number}.png", image)
        line = label_line("Car", truth + random.normal(0, 1.5, 4))
        (data / f"training/label_2/{number}.txt").write_text(line)
    (data / "ImageSets/calib.txt").write_text("\n".join(map(str, range(110))))
    (data / "ImageSets/val.txt").write_text("\n".join(map(str, range(110, 150))))
    fitted = tmp_path / "a.safetensors"
    assert udet("calibrate", "--model", model, "--data", data, "--out", fitted) == 0
    result = Detector.load(fitted)(image)
    assert (result.calibrated, result.state, result.trust) == (True, "ok", None)
    np.testing.assert_allclose(result.detections.boxes[0], truth, atol=2.5)
    assert Detector.load(fitted)(red_image()).state == "blind"

    report = tmp_path / "report"
    assert udet("evaluate", "--model", fitted, "--data", data, "--quick", "--out", report) == 0
    headline = json.loads((report / "report.json").read_text())["headline"]
    assert headline["ap50_vehicle"]["value"] == pytest.approx(100)
    assert 0.8 < headline["coverage_90"]["value"] < 0.99

    graphs.dense(model, cells=85)
    with pytest.raises(UdetError, match="has changed since"):
        Detector.load(fitted)
    model.unlink()
    with pytest.raises(UdetError, match="is not there or beside it"):
        Detector.load(fitted)


@pytest.mark.parametrize("write", [graphs.dense, graphs.end_to_end])
def test_the_offline_commands_take_an_onnx_file(tmp_path, write, caplog):
    model, images = write(tmp_path / "a.onnx"), tmp_path / "images"
    images.mkdir()
    image = blotches(256, 128)
    image[48:80, 112:144] = 0, 0, 255
    write_image(images / "one.png", image)
    out = tmp_path / "out"
    assert udet("detect", images, "--model", model, "--out", out, "--pictures", "--bag") == 0
    (found,) = json.loads((out / "detections.jsonl").read_text())["detections"]
    assert (found["label"], found["box"]) == ("car", pytest.approx(CENTRED))
    assert udet("select", images, "--model", model, "--count", 1, "--out", tmp_path / "picks") == 0
    assert udet("export", "--model", model, "--out", tmp_path / "b.onnx") == 1
    assert "not one of our model files" in caplog.text


def test_it_runs_without_torch_or_ultralytics(tmp_path):
    code = (
        "import sys, udet_ros; udet_ros.Detector.load(sys.argv[1], device='cpu').warm_up(64, 48); "
        "assert not {'torch', 'ultralytics'} & set(sys.modules)"
    )
    run = subprocess.run(
        [sys.executable, "-c", code, graphs.dense(tmp_path / "a.onnx")], check=False
    )
    assert run.returncode == 0


def test_a_user_states_the_size_of_a_new_class(tmp_path, caplog):
    model = with_metadata(names=repr(["person", "bus", "Cone", *map(str, range(77))]))
    model, data = model(tmp_path / "a.onnx"), tmp_path / "data"
    (data / "images").mkdir(parents=True)
    (data / "classes.txt").write_text("cone")
    for number in range(110):
        write_image(data / f"images/{number}.png", red_image())
        (data / f"images/{number}.txt").write_text(f"0 0.44 0.37 0.375 {0.45 + number / 1000}")
    sizes, out = tmp_path / "sizes.yaml", tmp_path / "a.safetensors"
    arguments = "calibrate", "--model", model, "--data", data, "--sizes", sizes, "--out", out
    sizes.write_text("barrel: [0.6, 0.9, 0.6]")
    assert udet(*arguments) == 1
    assert "barrel is not among" in caplog.text
    sizes.write_text("cone: [0.3, 0.7, 0.4]")
    assert udet(*arguments) == 0
    priors = Detector.load(out).calibration.size_priors
    assert priors["Cone"].mean == (0.3, 0.7, 0.4)
    assert 1.6 < priors["person"].mean[1] < 1.9
