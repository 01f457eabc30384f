import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from udet_ros import Detector, UdetError
from udet_ros.model.anchors import make_anchors
from udet_ros.model.architecture import Architecture
from udet_ros.model.calibration import METHODS
from udet_ros.model.coding import decode_boxes, decode_variances
from udet_ros.model.file import BUNDLED, Model
from udet_ros.model.network import Network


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


def test_the_bundled_model_is_small_and_wholly_calibrated():
    header = Model.load().header
    assert BUNDLED.stat().st_size < 12e6
    assert set(header.calibrations) == set(METHODS)
    assert set(header.size_priors) == set(header.architecture.classes)
    assert header.int8
    assert header.familiarity


def test_saving_changes_nothing(tmp_path):
    Model.load().save(tmp_path / "copy.safetensors")
    assert (tmp_path / "copy.safetensors").read_bytes() == BUNDLED.read_bytes()


def test_a_header_of_format_1_opens_whole(tmp_path):
    """The fixture stands for users' files. Never change it: add a migration."""
    text = Path(__file__).with_name("header_format_1.json").read_text()
    save_file({"w": np.ones(2)}, tmp_path / "old.safetensors", {"udet_ros.model": text})
    stored, loaded = json.loads(text), Model.load(tmp_path / "old.safetensors").header
    assert stored.pop("format_version") == 1
    assert stored.items() <= loaded.model_dump(mode="json").items()


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "there is no model file"),
        (lambda path: path.write_bytes(BUNDLED.read_bytes()[:-999]), "cut off"),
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


def test_a_model_file_cannot_name_a_backbone_to_download():
    with pytest.raises(UdetError, match="backbone"):
        Architecture.checked({"backbone": "hf-hub:someone/something"}, "file")
