import hashlib
import warnings

import numpy as np
import pytest
import torch
from support import blotches, counterparts, needs_onnxruntime, tiny_model

from udet_ros import Detector, UdetError
from udet_ros.backends import devices
from udet_ros.backends.backend import GraphSpec, ModuleSpec
from udet_ros.backends.cache import cached, code_digest
from udet_ros.backends.torch_backend import without_tf32
from udet_ros.settings import Settings


class Channels(torch.nn.Module):
    """A network that is not a detector. Its outputs are not in alphabetical order."""

    def __init__(self, gain):
        super().__init__()
        self.gain = gain

    def forward(self, image):
        levels = image[0].float() * self.gain
        return {"red": levels[..., 2], "blue": levels[..., 0], "sums": levels.sum(dim=(0, 1))}


def compiled(backend, gain=1, size=(5, 3)):
    spec = ModuleSpec(lambda: Channels(gain), size, f"channels times {gain}")
    return devices.Runtime(backend, "cpu", "float32").compile(spec)


@pytest.mark.parametrize("name", ["torch", "openvino"])
def test_a_back_end_runs_any_module_and_names_its_outputs(name):
    random = np.random.default_rng(0)
    for gain, size in [(1, (5, 3)), (2, (5, 3)), (2, (3, 5))]:  # None may be served for another.
        backend = compiled(name, gain, size)
        for image in random.integers(256, size=(2, *size[::-1], 3)):
            backend.input_buffer[:] = image
            levels = gain * image
            wanted = {"red": levels[..., 2], "blue": levels[..., 0], "sums": levels.sum((0, 1))}
            np.testing.assert_equal(backend.run(), wanted)


def test_tf32_is_off_inside_and_the_programs_own_choice_returns(tf32_switches):
    with without_tf32():
        assert [switch.fp32_precision for switch in tf32_switches] == ["ieee", "ieee"]
    assert [switch.fp32_precision for switch in tf32_switches] == ["tf32", "tf32"]


@pytest.mark.parametrize(
    ("machine", "settings", "allow_int8", "choice"),
    [
        ("x86_64", {}, True, "openvino int8 on cpu"),
        ("x86_64", {}, False, "openvino float32 on cpu"),
        ("x86_64", {"precision": "float32"}, True, "openvino float32 on cpu"),
        ("x86_64", {"backend": "torch"}, True, "torch float32 on cpu"),
        pytest.param("aarch64", {}, True, "onnxruntime float32 on cpu", marks=needs_onnxruntime),
    ],
)
def test_a_cpu_gets_the_fastest_allowed(monkeypatch, machine, settings, allow_int8, choice):
    monkeypatch.setattr(devices.platform, "machine", lambda: machine)
    runtime = devices.Runtime.choose(Settings(device="cpu", **settings), allow_int8=allow_int8)
    assert str(runtime) == choice


def test_a_gpu_gets_a_half_precision_graph(monkeypatch):
    monkeypatch.setattr(devices, "choose_device", lambda *_: ("cuda:0", ""))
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


def test_a_cache_of_release_0_2_0_is_never_served_and_is_evicted_in_time(tmp_path, monkeypatch):
    """That release's entries hold one packed output, under a digest of their key and its code."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "udet_ros").mkdir()
    contents = b"<net/>\0"
    for number in range(32):
        name = hashlib.sha256(f"model {number} and the code of 0.2.0".encode())
        entry = hashlib.sha256(name.digest() + contents).digest() + contents
        (tmp_path / f"udet_ros/{name.hexdigest()}.network").write_bytes(entry)
    old = set(tmp_path.glob("udet_ros/*"))
    assert compiled("openvino").run().keys() == {"red", "blue", "sums"}
    assert len(old & set(tmp_path.glob("udet_ros/*"))) == 31


def test_a_change_of_code_changes_the_cache_key(tmp_path):
    (tmp_path / "network.py").write_text("gain = 1")
    before = code_digest(tmp_path)
    (tmp_path / "network.py").write_text("gain = 2")
    assert code_digest(tmp_path) != before


def test_a_cache_that_cannot_be_written_is_only_a_warning(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert cached("a", lambda: b"made") == b"made"
    assert "cannot cache" in caplog.text


@needs_onnxruntime
def test_onnxruntime_agrees_with_the_reference_and_is_cached(caplog):
    caplog.set_level("INFO")
    image, model = blotches(160, 96), tiny_model()
    wanted, found, again = (
        Detector.of(model, Settings(device="cpu", backend=name, min_score=0))(image)
        for name in ("torch", "onnxruntime", "onnxruntime")
    )
    sure, same = counterparts(wanted.detections, found.detections, min_score=0.3)
    np.testing.assert_allclose(same.boxes, sure.boxes, atol=0.05)
    np.testing.assert_allclose(same.edge_deviations, sure.edge_deviations, rtol=0.01)
    np.testing.assert_allclose(found.heatmap, wanted.heatmap, atol=1e-4)
    np.testing.assert_array_equal(again.detections.boxes, found.detections.boxes)
    assert caplog.text.count("converting the network") == 1


@needs_onnxruntime
def test_onnxruntime_never_takes_the_cpu_for_a_gpu(monkeypatch):
    from udet_ros.backends.onnxruntime_backend import onnxruntime, providers

    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("needs a build without CUDA")
    with pytest.raises(UdetError, match="install onnxruntime-gpu"):
        devices.Runtime.for_graph(Settings(device="cuda"))
    # A build whose GPU providers are listed but do not load falls back to the CPU by itself.
    listed = ["TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)
    with warnings.catch_warnings(action="ignore"), pytest.raises(UdetError, match="did not load"):
        devices.Runtime.for_graph(Settings(device="cuda"))
    first, second = (
        providers(GraphSpec(contents, (1, 1)), "cuda:1")[0][1] for contents in (b"a", b"b")
    )
    assert first["trt_engine_cache_path"] != second["trt_engine_cache_path"]
    assert (first["device_id"], first["trt_fp16_enable"]) == (1, False)
