import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from support import tiny_model

from udet_ros import Detector, UdetError
from udet_ros.models.ssd import file
from udet_ros.models.ssd.file import BUNDLED, Header, Model
from udet_ros.structures.calibration import METHODS
from udet_ros.utils.tensor_files import read_tensors

# The headers stand for users' files, so never change one. Each digest is what the release that
# wrote the format gives for that header and the weights of `old_file`.
OLD_DIGESTS = {
    "1": "870e875175330b5f",
    "2": "cbd7bee787bbb81d",
    "2_uncalibrated": "e766f3e4e5025659",
}


def old_header(name):
    return Path(__file__).with_name(f"header_format_{name}.json").read_text()


def old_file(path, header):
    save_file({"w": np.ones(2)}, path, {"udet_ros.model": header})
    return path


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


def test_a_new_model_is_format_3_and_loads_as_it_was_saved(tmp_path):
    model = tiny_model().updated(calibration=Model.load().header.calibration)
    model.save(tmp_path / "new")
    loaded = Model.load(tmp_path / "new")
    assert read_tensors(tmp_path / "new", "model", 3)[0]["format_version"] == 3
    assert (loaded.header, loaded.digest) == (model.header, model.digest)
    np.testing.assert_equal(loaded.weights, model.weights)


def test_the_digest_covers_the_header_and_the_weights():
    model = tiny_model()
    retrained = Model(model.header, {name: value * 2 for name, value in model.weights.items()})
    recalibrated = model.updated(calibration={"ranges": {"scale": 2}})
    assert len({model.digest, retrained.digest, recalibrated.digest}) == 3


@pytest.mark.parametrize("name", OLD_DIGESTS)
def test_an_old_header_opens_whole(tmp_path, name):
    stored = json.loads(old_header(name))
    header = Model.load(old_file(tmp_path / "old", old_header(name))).header.model_dump(mode="json")
    calibration = header["calibration"]
    assert stored["architecture"].items() <= header["architecture"].items()
    assert stored["int8"].keys() == header["int8"].keys()
    assert all(layer.items() <= header["int8"][n].items() for n, layer in stored["int8"].items())
    never_fitted = {"edge_shifts": {}, "outer_margins": {}, "miss_weights": {}, "miss_bias": 0}
    assert calibration["methods"] == {
        method: fields | never_fitted for method, fields in stored["calibrations"].items()
    }
    assert calibration["feature_statistics"] == stored["familiarity"]
    assert calibration["size_priors"] == {
        name: prior | {"of_sides": False} for name, prior in stored["size_priors"].items()
    }
    assert calibration["ranges"] == stored["ranges"]
    assert header["provenance"] | calibration["provenance"] == stored["provenance"]
    assert "calibration_drives" not in header["provenance"]


@pytest.mark.parametrize(("name", "digest"), OLD_DIGESTS.items())
def test_an_old_file_keeps_its_digest_and_so_does_a_copy(tmp_path, name, digest):
    model = Model.load(old_file(tmp_path / "old", old_header(name)))
    model.save(tmp_path / "copy")
    assert model.digest[:16] == Model.load(tmp_path / "copy").digest[:16] == digest


def test_an_old_digest_does_not_depend_on_how_whole_numbers_are_written(tmp_path):
    header = old_header("2_uncalibrated").replace("1.0,", "1,").replace("48.0", "48")
    assert Model.load(old_file(tmp_path / "old", header)).digest[:16] == "e766f3e4e5025659"


def test_a_new_header_field_changes_no_files_digest(tmp_path, monkeypatch):
    class LaterHeader(Header):
        novelty: int = 7

    model = tiny_model()
    model.save(tmp_path / "new")
    monkeypatch.setattr(file, "Header", LaterHeader)
    loaded = Model.load(tmp_path / "new")
    assert (loaded.header.novelty, loaded.digest) == (7, model.digest)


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
        (lambda path: old_file(path, "[2]"), "not a udet_ros model"),
        (lambda path: old_file(path, '{"format_version": 2}'), "architecture: Field required"),
        (lambda path: old_file(path, '{"format_version": 2, "provenance": 1}'), "damaged header"),
        (lambda path: Model(Model.load().header, {}).save(path), "do not fit"),
    ],
)
def test_a_bad_model_file_names_its_fault(tmp_path, write, cause):
    write(tmp_path / "model.safetensors")
    with pytest.raises(UdetError, match=cause):
        Detector.load(tmp_path / "model.safetensors").warm_up(64, 64)
