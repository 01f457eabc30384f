"""These need a GPU and twelve KITTI frames, but neither OpenVINO nor ROS."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch
from support import TINY, blotches, counterparts, tiny_model, udet, write_kitti

from udet_ros import Detector, UdetError
from udet_ros.backends.backend import ModuleSpec
from udet_ros.backends.devices import Runtime
from udet_ros.io.images import list_images, read_image
from udet_ros.models.ssd.file import BUNDLED, Model
from udet_ros.settings import Settings
from udet_ros.uncertainty.rasteriser import Rasteriser

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GPU = "cuda:0"
SIZES = [(1242, 375), (1920, 1080), (720, 1280), (1, 1)]


@pytest.fixture(scope="module")
def images(drive):
    return [read_image(path) for path in list_images(drive / "image_02/data").values()]


@pytest.fixture(scope="module")
def graph():
    return Detector.load(min_score=0)


def assert_identical(first, second):
    np.testing.assert_equal(vars(first.detections), vars(second.detections))
    np.testing.assert_array_equal(first.heatmap, second.heatmap)
    assert first.trust == second.trust


def test_the_default_is_a_half_precision_graph(graph):
    assert graph.model.backend == "cuda-graph float16 on cuda:0"


@pytest.mark.parametrize("name", BUNDLED)
def test_half_precision_agrees_with_the_cpu_on_every_frame(images, name):
    gpu = Detector.load(name, device=GPU, min_score=0)
    cpu = Detector.load(name, device="cpu", backend="torch")
    for image in images:
        wanted, found = cpu(image), gpu(image)
        sure, same = counterparts(wanted.detections, found.detections)
        assert (np.abs(same.boxes - sure.boxes) < 0.5 * sure.edge_deviations + 0.5).all()
        np.testing.assert_allclose(same.scores, sure.scores, atol=0.1)
        assert np.abs(np.log(same.edge_deviations / sure.edge_deviations)).mean() < 0.05
        assert np.corrcoef(found.heatmap.ravel(), wanted.heatmap.ravel())[0, 1] > 0.98
        assert found.trust == pytest.approx(wanted.trust, abs=0.05)


@pytest.mark.parametrize(("backend", "sizes"), [("auto", SIZES), ("torch", SIZES[:1])])
def test_float32_agrees_closely_with_the_cpu(images, backend, sizes):
    gpu = Detector.load(device=GPU, backend=backend, precision="float32").model
    cpu = Detector.load(device="cpu", backend="torch").model
    for size in sizes:
        image = cv2.resize(images[0], size)
        wanted, found = cpu(image), gpu(image)
        np.testing.assert_allclose(found.scene_features, wanted.scene_features, atol=5e-4)
        scores = [np.sort(o.candidates.probabilities.max(axis=1))[-20:] for o in (found, wanted)]
        np.testing.assert_allclose(*scores, atol=1e-3)
        for name, grid in wanted.maps.items():  # A box edge on a cell's border may fall either way.
            assert np.isclose(found.maps[name], grid, rtol=1e-2, atol=1e-4).mean() > 0.98


@pytest.mark.parametrize(("precision", "tolerance"), [("auto", 0.1), ("float32", 1e-3)])
def test_the_maps_come_through_the_graph(precision, tolerance):
    gpu = Detector.of(tiny_model(), Settings(device=GPU, precision=precision))
    cpu = Detector.of(tiny_model(), Settings(device="cpu", backend="torch"))
    for seed in range(2):
        image = blotches(192, 96, seed)
        found, wanted = gpu.infer(image).maps, cpu.infer(image).maps
        for name in ("coverage", "blocked", "inverted"):
            np.testing.assert_allclose(found[name], wanted[name], atol=tolerance)


class Products(torch.nn.Module):
    """A convolution and a matrix product that are large enough for tensor cores."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(torch.nn.Conv2d(3, 256, 1), torch.nn.Conv2d(256, 256, 1))
        self.linear = torch.nn.Linear(256, 256)

    def forward(self, image):
        features = self.layers(image.permute(0, 3, 1, 2).float())
        return {"convolved": features, "multiplied": self.linear(features.permute(0, 2, 3, 1))}


@pytest.mark.parametrize("name", ["cuda-graph", "torch"])
def test_float32_is_not_tf32_even_if_the_program_asks_for_it(tf32_switches, name):
    """TF32 would leave errors of about 3e-4 of the outputs, and float32 leaves about 3e-7."""
    spec, outputs = ModuleSpec(Products, (64, 64), ""), []
    for runtime in (Runtime(name, GPU, "float32"), Runtime("torch", "cpu", "float32")):
        backend = runtime.compile(spec)
        backend.input_buffer[:] = blotches(64, 64)
        outputs.append(backend.run())
    found, wanted = outputs
    for key, values in wanted.items():
        assert (found[key] - values).std() < 2e-5 * values.std()
    assert [switch.fp32_precision for switch in tf32_switches] == ["tf32", "tf32"]


def test_replays_repeat_across_sizes_and_leave_earlier_results_alone(graph, images):
    pictures = [cv2.resize(images[0], size) for size in SIZES] + images[-1:]
    first = [graph(picture) for picture in pictures]
    for picture, result in reversed(list(zip(pictures, first, strict=True))):
        assert_identical(graph(picture), result)
    assert not np.array_equal(first[0].heatmap, first[-1].heatmap)


def test_threads_share_a_graph(graph, images):
    wanted = [graph(image) for image in images]
    with ThreadPoolExecutor(4) as pool:
        for found, result in zip(pool.map(graph, images * 5), wanted * 5, strict=True):
            assert_identical(found, result)


def test_detectors_capture_while_others_replay(graph, images):
    pictures = [cv2.resize(images[0], size) for size in SIZES[:3]]
    wanted = [graph(picture) for picture in pictures]
    detectors = [Detector.load(device=GPU, min_score=0) for _ in range(2)]

    def run(detector):
        return [[detector(picture) for _ in range(20)][-1] for picture in pictures]

    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(run, [graph, *detectors]):
            for found, result in zip(results, wanted, strict=True):
                np.testing.assert_allclose(found.heatmap, result.heatmap, atol=0.02)
                assert found.trust == pytest.approx(result.trust, abs=0.01)


def test_replays_take_no_more_memory(graph, images):
    graph(images[0])
    before = torch.cuda.memory_allocated()
    for image in images * 10:
        graph(image)
    assert torch.cuda.memory_allocated() <= before


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_box_that_is_not_finite_stays_inside_the_heatmaps_table(value):
    boxes = torch.tensor([[0.0, 0, 16, 16]] * 4 + [[32, 16, 48, 32]], device=GPU)
    boxes.fill_diagonal_(value)
    values = torch.tensor([0.125] * 4 + [0.25], device=GPU)
    assert Rasteriser(4, 6).to(GPU)(boxes.T, values)[1, 2] == 0.25


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_a_nan_is_an_error_after_which_the_gpu_still_works(graph, images, backend):
    before, model = graph(images[0]), Model.load()
    spoiled = {"heads.0.bias": model.weights["heads.0.bias"] * np.nan}
    settings = Settings(device=GPU, backend=backend)
    broken = Detector.of(Model(model.header, model.weights | spoiled), settings)
    for image in images[:2]:
        with pytest.raises(UdetError, match="not finite"):
            broken(image)
    assert_identical(graph(images[0]), before)


def test_a_gpu_that_is_not_there_is_refused_and_the_others_still_work(graph, images):
    before = graph(images[0])
    with pytest.raises(UdetError, match="cannot be used"):
        Detector.load(device=f"cuda:{torch.cuda.device_count()}")
    assert_identical(graph(images[0]), before)


def test_a_model_trained_on_the_gpu_runs_on_the_cpu(tmp_path, images):
    data = write_kitti(tmp_path / "data", {"train": ["1", "2"]})
    assert (
        udet("train", "--data", data, "--out", tmp_path, "--steps=5", "--device=cuda", *TINY) == 0
    )
    cpu = Detector.load(tmp_path / "model.safetensors", device="cpu", backend="torch")
    gpu = Detector.load(tmp_path / "model.safetensors", device=GPU, precision="float32")
    wanted = cpu.infer(images[0]).scene_features
    np.testing.assert_allclose(gpu.infer(images[0]).scene_features, wanted, rtol=1e-2, atol=1e-4)


def test_onnxruntime_on_the_gpu_agrees_with_the_cpu(images, tmp_path):
    if "CUDAExecutionProvider" not in pytest.importorskip("onnxruntime").get_available_providers():
        pytest.skip("needs onnxruntime-gpu")
    import onnx_support

    gpu = Detector.load(device=GPU, backend="onnxruntime", min_score=0)
    wanted = Detector.load(device="cpu", backend="torch")(images[0]).detections
    sure, same = counterparts(wanted, gpu(images[0]).detections)
    np.testing.assert_allclose(same.boxes, sure.boxes, atol=1)
    imported = Detector.load(onnx_support.dense(tmp_path / "a.onnx"), device=GPU)
    assert imported.model.backend == "onnxruntime as exported on cuda:0"
    assert imported(onnx_support.red_image()).labels == ["car"]
