"""The SSD gives the same outputs on every back end."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import onnx
import pytest
import torch
from support import blotches, counterparts, needs_onnxruntime, tiny_model
from torch.utils._python_dispatch import TorchDispatchMode

from udet_ros import Detector, UdetError
from udet_ros.backends.devices import Runtime
from udet_ros.backends.torch_backend import Eager
from udet_ros.models.ssd.anchors import decode_boxes, decode_variances
from udet_ros.models.ssd.engine import InferenceEngine, compile_model
from udet_ros.models.ssd.file import Model
from udet_ros.models.ssd.inference import InferenceModule
from udet_ros.models.ssd.network import Network
from udet_ros.models.ssd.quantization import measure_inputs
from udet_ros.settings import Settings
from udet_ros.structures.letterbox import Letterbox
from udet_ros.uncertainty.attenuation import class_moments
from udet_ros.uncertainty.heatmap import rasterise

IMAGE = blotches(192, 96)
EAGER = {"backend": "torch", "device": "cpu", "pixel_budget": 192 * 96}


@pytest.fixture(scope="module")
def predictions():
    return Network.of(tiny_model())(torch.from_numpy(IMAGE)[None].permute(0, 3, 1, 2).float())


@pytest.fixture(scope="module")
def maps(predictions):
    blocked, inverted = predictions.view[0].numpy()
    return {
        "coverage": predictions.coverage[0, 0].numpy(),
        "blocked": blocked,
        "inverted": inverted,
    }


def test_each_candidate_is_one_anchors_decoded_prediction(predictions):
    module = InferenceModule(tiny_model(), 192, 96, "float32")
    found = InferenceEngine(tiny_model(), Settings(**EAGER))(IMAGE).candidates
    logits, logit_noise, offsets, box_noise = (part[0] for part in predictions[:4])
    boxes = decode_boxes(offsets, module.anchors)
    means, variances = class_moments(logits, logit_noise.exp(), torch.eye(3))
    wanted = boxes, means[:2], decode_variances(box_noise, boxes), variances[:2]
    best = (logits[:2].amax(dim=0) - logits[2]).topk(5).indices
    for field, values in zip(found, wanted, strict=True):
        np.testing.assert_allclose(field[:5], values.T[best], rtol=1e-3)


def test_the_coarse_pass_adds_only_large_boxes_and_leaves_the_maps_alone():
    image, settings = blotches(640, 384), Settings(**EAGER | {"pixel_budget": 640 * 384})
    plain, both = (
        InferenceEngine(tiny_model(coarse_pass=coarse), settings)(image) for coarse in (False, True)
    )
    known = {box.tobytes() for box in plain.candidates.boxes}
    added = np.array([box for box in both.candidates.boxes if box.tobytes() not in known])
    assert (added[:, 3] - added[:, 1]).min() >= 280
    np.testing.assert_array_equal(both.maps["coverage"], plain.maps["coverage"])


@pytest.mark.parametrize("backend", ["torch", "openvino"])
def test_the_maps_reach_the_raw_output_by_name(maps, backend):
    raw = Detector.of(tiny_model(), Settings(**EAGER | {"backend": backend})).infer(IMAGE)
    assert raw.maps.keys() == {"heatmap", *maps}
    for name, wanted in maps.items():
        np.testing.assert_allclose(raw.maps[name], wanted, atol=1e-3)


def test_the_maps_survive_int8(maps):
    rounded = tiny_model().updated(int8=measure_inputs(Network.of(tiny_model()), [IMAGE]))
    detector = Detector.of(rounded, Settings(**EAGER | {"backend": "openvino"}))
    assert detector.model.backend == "openvino int8 on cpu"
    found = detector.infer(IMAGE).maps
    for name, wanted in maps.items():
        assert 1e-3 < np.abs(found[name] - wanted).mean() < 0.25 * wanted.std()


def test_a_model_has_only_the_outputs_of_its_architecture():
    output = InferenceEngine(tiny_model(maps=False, variances=False), Settings(**EAGER))(IMAGE)
    assert (output.maps, output.candidates[2:]) == ({}, (None, None))


@needs_onnxruntime
def test_the_onnx_export_has_the_maps_and_the_calibration(maps, tmp_path):
    from udet_ros.backends.onnxruntime_backend import onnxruntime
    from udet_ros.models.ssd.export import export_onnx

    model = tiny_model().updated(calibration={"ranges": {"scale": 2}})
    export_onnx(model, Letterbox.identity(192, 96), tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx", providers=["CPUExecutionProvider"])
    for name, wanted in maps.items():
        np.testing.assert_allclose(
            session.run([name], {"image": IMAGE[None]})[0], wanted, atol=1e-3
        )
    notes = {note.key: note.value for note in onnx.load(tmp_path / "m.onnx").metadata_props}
    stored = json.loads(notes["udet_ros.model"])
    assert (stored["ranges"]["scale"], stored["calibrations"], stored["familiarity"]) == (
        2,
        {},
        None,
    )


def test_a_network_that_gives_nan_boxes_is_an_error_that_says_so():
    model = tiny_model()
    spoiled = {"heads.0.bias": model.weights["heads.0.bias"] * np.nan}
    with pytest.raises(UdetError, match="not finite"):
        Detector.of(Model(model.header, model.weights | spoiled), Settings(**EAGER))(IMAGE)


def test_threads_never_see_each_others_frames(monkeypatch):
    engine, run = InferenceEngine(tiny_model(), Settings(**EAGER)), Eager.run
    images = [blotches(192, 96, seed) for seed in range(4)]
    wanted = [engine(image).scene_features.tolist() for image in images]

    def run_late(backend):
        time.sleep(0.02)  # Another thread would now fill the input buffer, if it could.
        return run(backend)

    monkeypatch.setattr(Eager, "run", run_late)
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(engine, images))
    np.testing.assert_allclose([output.scene_features for output in outputs], wanted, atol=1e-5)


@pytest.fixture(scope="module")
def reference(street):
    return Detector.load(backend="torch", device="cpu", min_score=0)(street)


def test_openvino_in_float32_is_the_reference(reference, street):
    result = Detector.load(backend="openvino", precision="float32", min_score=0)(street)
    sure, same = counterparts(reference.detections, result.detections, 0.1)
    np.testing.assert_allclose(same.boxes, sure.boxes, atol=0.05)
    np.testing.assert_allclose(same.scores, sure.scores, atol=0.005)
    np.testing.assert_allclose(same.edge_deviations, sure.edge_deviations, rtol=0.01)
    assert np.abs(result.heatmap - reference.heatmap).mean() < 1e-5


def test_int8_stays_inside_the_error_bars(reference, detector, street):
    assert detector.model.runtime.precision == "int8"
    result = detector.tuned(min_score=0)(street)
    sure, same = counterparts(reference.detections, result.detections)
    assert (np.abs(same.boxes - sure.boxes) < sure.edge_deviations + 0.5).all()
    np.testing.assert_allclose(same.scores, sure.scores, atol=0.2)
    assert np.abs(np.log(same.edge_deviations / sure.edge_deviations)).mean() < 0.15
    assert np.corrcoef(result.heatmap.ravel(), reference.heatmap.ravel())[0, 1] > 0.95


def test_the_heatmap_is_the_variance_of_each_anchors_likeliest_class(street):
    model = Model.load()
    one_pass = model.updated(architecture=model.header.architecture.updated(coarse_pass=False))
    module = InferenceModule(one_pass, 640, 256, "float32")
    image = torch.from_numpy(street[None, :256])
    logits, noise, offsets, *_ = (p[0] for p in module.network(image.permute(0, 3, 1, 2).float()))
    likeliest = logits.argmax(dim=0, keepdim=True)
    assert (likeliest != len(logits) - 1).any()
    heat = class_moments(logits, noise.exp(), torch.eye(len(logits)))[1].gather(0, likeliest)[0]
    wanted = rasterise(decode_boxes(offsets, module.anchors).T.numpy(), heat.numpy(), 16, 40)
    np.testing.assert_allclose(module(image)["heatmap"], wanted, rtol=1e-3, atol=1e-9)


def test_the_large_model_magnifies_and_answers_in_the_images_pixels(reference, street):
    large = Detector.load("large", backend="torch", device="cpu", min_score=0)
    result = large(street)
    sure, same = counterparts(reference.detections, result.detections, 0.6)
    assert np.median(np.abs(same.boxes - sure.boxes) / sure.edge_deviations) < 1.5
    assert result.heatmap.shape == reference.heatmap.shape


def test_half_precision_decodes_in_float32(street):
    boxes = []
    for precision in ("float32", "float16"):
        backend = compile_model(Model.load(), Runtime("torch", "cpu", precision), (640, 256))
        backend.input_buffer[:] = street[:256]
        boxes.append(backend.run()["boxes"].T)
    assert np.abs(boxes[0][:5, None] - boxes[1]).max(axis=2).min(axis=1).max() < 0.5


def test_the_module_can_be_captured():
    """On `meta` tensors, a step that reads a value back to the host raises."""
    devices_used = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, step, _types, args=(), kwargs=None):
            devices_used.update(a.device.type for a in args if torch.is_tensor(a) and a.ndim)
            return step(*args, **kwargs or {})

    module = InferenceModule(tiny_model(), 1248, 384, "float16").to("meta")
    image = torch.zeros(1, 384, 1248, 3, dtype=torch.uint8, device="meta")
    with Watch():
        assert module(image)["boxes"].shape == (4, 1024)
    assert devices_used == {"meta"}


def test_frames_go_on_while_another_size_compiles(monkeypatch):
    started, finish = Event(), Event()

    def compile_slowly(model, runtime, size):
        if size == (96, 192):
            started.set()
            assert finish.wait(60)
        return compile_model(model, runtime, size)

    monkeypatch.setattr("udet_ros.models.ssd.engine.compile_model", compile_slowly)
    source = InferenceEngine(tiny_model(), Settings(**EAGER))
    wanted = source(IMAGE).scene_features
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(source, blotches(96, 192))
        assert started.wait(60)
        np.testing.assert_array_equal(source(IMAGE).scene_features, wanted)
        finish.set()
    assert other.result().letterbox.input_size == (96, 192)
