import numpy as np
import pytest
import torch
from support import counterparts
from torch.utils._python_dispatch import TorchDispatchMode

from udet_ros import Detector, UdetError
from udet_ros.backends import devices
from udet_ros.backends.cache import cached
from udet_ros.models.ssd.anchors import decode_boxes
from udet_ros.models.ssd.engine import compile_model
from udet_ros.models.ssd.file import Model
from udet_ros.models.ssd.inference import InferenceModule
from udet_ros.settings import Settings
from udet_ros.uncertainty.attenuation import class_moments
from udet_ros.uncertainty.heatmap import rasterise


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
    dense, image = (
        InferenceModule(Model.load(), 640, 256, "float32"),
        torch.from_numpy(street[None, :256]),
    )
    logits, noise, offsets, *_ = (p[0] for p in dense.network(image.permute(0, 3, 1, 2).float()))
    likeliest = logits.argmax(dim=0, keepdim=True)
    assert (likeliest != len(logits) - 1).any()
    heat = class_moments(logits, noise.exp(), torch.eye(len(logits)))[1].gather(0, likeliest)[0]
    wanted = rasterise(decode_boxes(offsets, dense.anchors).T.numpy(), heat.numpy(), 16, 40)
    np.testing.assert_allclose(dense(image)["heatmap"], wanted, rtol=1e-3, atol=1e-9)


def test_the_large_model_magnifies_and_answers_in_the_images_pixels(reference, street):
    large = Detector.load("large", backend="torch", device="cpu", min_score=0)
    result = large(street)
    sure, same = counterparts(reference.detections, result.detections, 0.6)
    assert np.median(np.abs(same.boxes - sure.boxes) / sure.edge_deviations) < 1.5
    assert result.heatmap.shape == reference.heatmap.shape


def test_half_precision_decodes_in_float32(street):
    boxes = []
    for precision in ("float32", "float16"):
        backend = compile_model(
            Model.load(), devices.Runtime("torch", "cpu", precision), (640, 256)
        )
        backend.input_buffer[:] = street[:256]
        boxes.append(backend.run()["boxes"].T)
    assert np.abs(boxes[0][:5, None] - boxes[1]).max(axis=2).min(axis=1).max() < 0.5


def test_the_dense_module_can_be_captured():
    """On `meta` tensors, a step that reads a value back to the host raises."""
    devices_used = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, step, _types, args=(), kwargs=None):
            devices_used.update(a.device.type for a in args if torch.is_tensor(a) and a.ndim)
            return step(*args, **kwargs or {})

    dense = InferenceModule(Model.load(), 1248, 384, "float16").to("meta")
    image = torch.zeros(1, 384, 1248, 3, dtype=torch.uint8, device="meta")
    with Watch():
        assert dense(image)["boxes"].shape == (4, 1024)
    assert devices_used == {"meta"}


def test_a_gpu_gets_a_half_precision_graph(monkeypatch):
    monkeypatch.setattr(devices, "choose_device", lambda _: ("cuda:0", ""))
    assert (
        str(devices.Runtime.choose(Settings(), allow_int8=True)) == "cuda-graph float16 on cuda:0"
    )


def test_asking_for_a_gpu_never_gives_the_cpu():
    with pytest.raises(UdetError, match="GPU cuda:63 cannot be used"):
        Detector.load(device="cuda:63")


def test_auto_warns_of_a_gpu_that_is_present_but_unusable(monkeypatch, caplog):
    def broken(*_, **__):
        raise RuntimeError("the driver is too old")

    monkeypatch.setattr(devices, "_may_have_gpu", lambda: True)
    monkeypatch.setattr(torch, "ones", broken)
    assert Detector.load().model.runtime.device == "cpu"
    assert "driver is too old; running on the CPU" in caplog.text


def test_the_cache_serves_only_whole_entries_of_the_same_key(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cached("a", lambda: b"first") == cached("a", lambda: b"unused") == b"first"
    (entry,) = tmp_path.glob("udet_ros/*")
    assert cached("b", lambda: b"other") == b"other"
    (other,) = set(tmp_path.glob("udet_ros/*")) - {entry}
    for damage in (entry.read_bytes()[:-1], b"", other.read_bytes()):
        entry.write_bytes(damage)
        assert cached("a", lambda: b"again") == b"again"


def test_a_cache_that_cannot_be_written_is_only_a_warning(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert cached("a", lambda: b"made") == b"made"
    assert "cannot cache" in caplog.text
