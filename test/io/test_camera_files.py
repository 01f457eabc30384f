import cv2
import numpy as np
import pytest
import yaml

from udet_ros import UdetError
from udet_ros.io.camera_files import camera_lookup

MATRIX = np.array([[700.0, 0, 640], [0, 710, 360], [0, 0, 1]])
DISTORTION = (-0.1, 0.02, 0.001, 0.002)
KALIBR = {
    "camera_model": "pinhole",
    "intrinsics": [700, 710, 640, 360],
    "distortion_model": "radtan",
    "distortion_coeffs": list(DISTORTION),
    "resolution": [1280, 720],
}


def assert_is_the_camera(path, fisheye=False):
    model = camera_lookup(path)("").model((1280, 720))
    assert (model.matrix.tolist(), model.distortion) == (MATRIX.tolist(), DISTORTION)
    assert model.fisheye == fisheye


@pytest.mark.parametrize("fisheye", [False, True])
@pytest.mark.parametrize("suffix", [".yml", ".xml", ".json"])
def test_opencvs_files(tmp_path, suffix, fisheye):
    path = tmp_path / f"camera{suffix}"
    file = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for name, value in {
        "image_width": 1280,
        "image_height": 720,
        "fisheye_model": int(fisheye),
        "camera_matrix": MATRIX,
        "distortion_coefficients": np.array([[*DISTORTION, 0]]),
    }.items():
        file.write(name, value)
    file.release()
    assert_is_the_camera(path, fisheye)


@pytest.mark.parametrize("model", ["radtan", "equidistant"])
def test_kalibrs_files(tmp_path, model):
    path = tmp_path / "camchain.yaml"
    path.write_text(yaml.safe_dump({"cam0": KALIBR | {"distortion_model": model}}))
    assert_is_the_camera(path, fisheye=model == "equidistant")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("ost.txt", "[image]\nwidth\n1280\n", "of KITTI, OpenCV or Kalibr, or the YAML of ROS"),
        ("echo.yaml", "k: [1, 0, 0]\n---\n", "of KITTI, OpenCV or Kalibr, or the YAML of ROS"),
        ("cut.xml", '<a type_id="opencv-matrix">', "damaged OpenCV file"),
        ("two.yaml", yaml.safe_dump({"cam0": KALIBR, "cam1": KALIBR}), "several cameras"),
        ("omni.yaml", yaml.safe_dump({"cam0": KALIBR | {"camera_model": "omni"}}), "got 'omni'"),
    ],
)
def test_other_files_are_refused_with_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(UdetError, match=cause):
        camera_lookup(tmp_path / name)
