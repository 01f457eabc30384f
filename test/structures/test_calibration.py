import pytest
from support import tiny_model

from udet_ros import UdetError
from udet_ros.models.ssd.file import Model
from udet_ros.structures.calibration import Calibration


def test_a_calibration_is_stored_whole_without_the_weights(tmp_path):
    calibration = Model.load().header.calibration
    calibration.save(tmp_path / "alone")
    assert Calibration.load(tmp_path / "alone") == calibration != Calibration()


def test_a_model_file_is_not_taken_for_a_calibration(tmp_path):
    tiny_model().save(tmp_path / "model")
    with pytest.raises(UdetError, match="not a udet_ros calibration file"):
        Calibration.load(tmp_path / "model")


def test_correlations_that_no_gaussian_has_are_refused():
    method = {
        "edge_weights": {},
        "correlations": [[1, 2, 0, 0], [2, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]],
    }
    with pytest.raises(UdetError, match="positive definite"):
        Calibration.checked({"methods": {"fused": method}}, "file")
