import numpy as np
import pytest
import torch
from support import TINY, counterparts, udet, write_kitti

from udet_ros import Detector
from udet_ros.io.images import list_images, read_image

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def images(drive):
    return [read_image(path) for path in list_images(drive / "image_02/data").values()]


def test_the_graph_agrees_with_the_cpu_on_every_frame(images):
    graph, reference = Detector.load(min_score=0), Detector.load(device="cpu", backend="torch")
    assert graph.model.backend == "cuda-graph float16 on cuda:0"
    for image in images:
        sure, same = counterparts(reference(image).detections, graph(image).detections)
        assert (np.abs(same.boxes - sure.boxes) < 0.5 * sure.edge_deviations + 0.5).all()
        np.testing.assert_allclose(same.scores, sure.scores, atol=0.1)


def test_replays_repeat_across_sizes(images):
    graph = Detector.load(device="cuda")
    first = graph(images[0])
    graph(images[5][:, :500])
    again = graph(images[0])
    assert np.array_equal(first.detections.box_covariances, again.detections.box_covariances)
    assert np.array_equal(first.heatmap, again.heatmap)


def test_a_model_trained_on_the_gpu_runs_on_the_cpu(tmp_path, images):
    data = write_kitti(tmp_path / "data", {"train": ["1", "2"]})
    assert (
        udet("train", "--data", data, "--out", tmp_path, "--steps=5", "--device=cuda", *TINY) == 0
    )
    assert Detector.load(tmp_path / "model.safetensors", device="cpu")(images[0]).heatmap.max() > 0
