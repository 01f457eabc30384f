import numpy as np
import pytest
import torch
from support import tiny_model

from udet_ros import UdetError
from udet_ros.models.ssd.anchors import decode_boxes, decode_variances, make_anchors
from udet_ros.models.ssd.architecture import Architecture
from udet_ros.models.ssd.network import Network
from udet_ros.models.ssd.quantization import measure_inputs, quantise


def test_every_anchor_has_a_variance_for_every_logit_and_edge():
    model = tiny_model()
    outputs = Network.of(model)(torch.zeros(1, 3, 96, 160))
    anchors = make_anchors(model.header.architecture, 96, 160).shape[1]
    assert [part.shape[1:] for part in outputs[:4]] == [(n, anchors) for n in (3, 3, 4, 4)]


def test_anchors_run_along_rows_from_the_finest_level():
    architecture = Architecture(anchors=[[(20, 48)], [(40, 30)], [(100, 60)]])
    anchors = make_anchors(architecture, 96, 160).T.tolist()
    assert anchors[:2] == [[-6, -20, 14, 28], [2, -20, 22, 28]]
    assert anchors[-1] == [94, 50, 194, 110]


def test_coding_is_relative_to_the_box():
    anchor = torch.tensor([[10.0], [20], [50], [120]])
    box = decode_boxes(torch.tensor([[-0.1], [0.2], [0.3], [0]]), anchor)
    assert box.flatten().tolist() == pytest.approx([8, 30, 56, 120])
    variances = decode_variances(torch.tensor([[1.0], [1], [3], [2]]).log(), anchor)
    assert variances.flatten().tolist() == pytest.approx([4, 25, 12, 50])


@pytest.mark.parametrize("groups", [1, 8])
def test_rounding_keeps_quiet_channels_beside_a_loud_one(groups):
    torch.manual_seed(0)
    loudness = torch.tensor([300.0, *[1] * 7])[:, None, None]
    network = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 1, bias=False), torch.nn.Conv2d(8, 8, 3, groups=groups)
    ).requires_grad_(False)
    network[0].weight *= loudness[:, None]
    network[1].weight /= loudness[:, None] if groups > 1 else loudness
    pixels = np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8)
    image = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2).float()
    exact, measured = network(image), measure_inputs(network, [pixels])["1"]
    quantise(network, {"1": measured})
    assert (network(image) - exact).std() < 0.1 * exact.std(dim=(2, 3)).mean()


def test_a_model_file_cannot_name_a_backbone_to_download():
    with pytest.raises(UdetError, match="backbone"):
        Architecture.checked({"backbone": "hf-hub:someone/something"}, "file")
