import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from udet_ros import Detector, UdetError
from udet_ros.models.ssd.anchors import decode_boxes, decode_variances, make_anchors
from udet_ros.models.ssd.architecture import Architecture
from udet_ros.models.ssd.file import BUNDLED, Model
from udet_ros.models.ssd.network import Network
from udet_ros.models.ssd.quantization import measure_inputs, quantise
from udet_ros.structures.calibration import METHODS


def test_every_anchor_has_a_variance_for_every_logit_and_edge():
    outputs = Network(Architecture()).eval()(torch.zeros(1, 3, 96, 160))
    anchors = make_anchors(Architecture(), 96, 160).shape[1]
    assert [part.shape[1:] for part in outputs] == [(n, anchors) for n in (7, 7, 4, 4)]


def test_coding_scales_with_the_anchor():
    anchors, offsets = make_anchors(Architecture(), 96, 96), torch.full((4, 1), 0.1)
    boxes = decode_boxes(offsets, anchors)
    torch.testing.assert_close(decode_boxes(0 * offsets, anchors), anchors)
    torch.testing.assert_close(decode_boxes(offsets, 2 * anchors), 2 * boxes)
    torch.testing.assert_close(
        decode_variances(offsets, 2 * boxes), 4 * decode_variances(offsets, boxes)
    )


@pytest.mark.parametrize("name", BUNDLED)
def test_a_bundled_model_is_small_and_wholly_calibrated(name):
    header = Model.load(Path(name)).header
    assert BUNDLED[name].stat().st_size < 12e6
    assert set(header.calibration.methods) == set(METHODS)
    assert set(header.calibration.size_priors) == set(header.architecture.classes)
    assert header.int8
    assert header.calibration.feature_statistics


def test_a_users_file_comes_before_a_bundled_model_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Model.load(Path("large")).digest != Model.load().digest
    Model.load().save(Path("large"))
    assert Model.load(Path("large")).digest == Model.load().digest


def test_saving_changes_nothing(tmp_path):
    Model.load().save(tmp_path / "copy.safetensors")
    assert (tmp_path / "copy.safetensors").read_bytes() == BUNDLED["default"].read_bytes()


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_header_opens_whole(tmp_path, version):
    """The fixtures stand for users' files. Never change one: add a migration."""
    text = Path(__file__).with_name(f"header_format_{version}.json").read_text()
    save_file({"w": np.ones(2)}, tmp_path / "old.safetensors", {"udet_ros.model": text})
    stored, loaded = json.loads(text), Model.load(tmp_path / "old.safetensors").header
    assert stored.pop("format_version") == version
    assert loaded.calibration.model_dump(mode="json")["methods"] == stored["calibrations"]


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "there is no model file"),
        (lambda path: path.write_bytes(BUNDLED["default"].read_bytes()[:-999]), "cut off"),
        (lambda path: torch.save({}, path), "not a safetensors file"),
        (lambda path: save_file({"w": np.ones(2)}, path), "not a udet_ros model"),
        (
            lambda path: save_file({}, path, {"udet_ros.model": '{"format_version": 99}'}),
            "format 99.*upgrade",
        ),
        (lambda path: Model(Model.load().header, {}).save(path), "do not fit"),
    ],
)
def test_a_bad_model_file_names_its_fault(tmp_path, write, cause):
    write(tmp_path / "model.safetensors")
    with pytest.raises(UdetError, match=cause):
        Detector.load(tmp_path / "model.safetensors").warm_up(64, 64)


@pytest.mark.parametrize("groups", [1, 8])
def test_rounding_keeps_quiet_channels_beside_a_loud_one(groups):
    torch.manual_seed(0)
    loudness = torch.tensor([300.0, *[1] * 7])[:, None, None]
    network = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 1, bias=False), torch.nn.Conv2d(8, 8, 3, groups=groups)
    ).requires_grad_(False)
    network[0].weight *= loudness[:, None]
    network[1].weight /= loudness[:, None] if groups > 1 else loudness
    canvas = np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8)
    image = torch.from_numpy(canvas)[None].permute(0, 3, 1, 2).float()
    exact, measured = network(image), measure_inputs(network, [canvas])["1"]
    quantise(network, {"1": measured})
    assert (network(image) - exact).std() < 0.1 * exact.std(dim=(2, 3)).mean()


def test_a_model_file_cannot_name_a_backbone_to_download():
    with pytest.raises(UdetError, match="backbone"):
        Architecture.checked({"backbone": "hf-hub:someone/something"}, "file")
