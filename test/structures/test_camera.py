from dataclasses import replace

import cv2
import numpy as np
import pytest
from support import KITTI_SIZE, SEEDS, pinhole

from udet_ros import UdetError
from udet_ros.structures.camera import CameraInfo

BARREL = (-0.3, 0.1, 0.001, -0.001, 0.0)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("model", ["plumb_bob", "equidistant"])
def test_rays_undo_distortion(seed, model):
    coefficients = BARREL if model == "plumb_bob" else BARREL[:4]
    camera = replace(pinhole(), distortion=coefficients, distortion_model=model)
    rays = np.random.default_rng(seed).uniform(-1, 1, (20, 2)) * (0.8, 0.25)
    project = cv2.projectPoints if model == "plumb_bob" else cv2.fisheye.projectPoints
    points, matrix = np.column_stack([rays, np.ones(20)])[None], np.reshape(camera.matrix, (3, 3))
    pixels = project(points, np.zeros(3), np.zeros(3), matrix, np.array(coefficients))[0]
    found = camera.model(KITTI_SIZE).rays(pixels.reshape(-1, 2) + 0.5)
    np.testing.assert_allclose(found, rays, atol=1e-4)


def test_a_rect_topic_is_not_undistorted_again():
    camera = replace(pinhole(), distortion=BARREL)
    assert camera.on_topic("/front/image_raw").model(KITTI_SIZE).distortion
    assert camera.on_topic("/direct/image_raw").model(KITTI_SIZE).distortion
    assert not camera.on_topic("/front/image_rect_color").model(KITTI_SIZE).distortion


@pytest.mark.parametrize("size", [(1242, 375), (375, 1242)])
def test_kitti2bags_camera_info_projects_with_p(size):
    camera = CameraInfo(
        size,
        (721.5, 0, 609.6, 44.9, 0, 721.5, 172.9, 0.2, 0, 0, 1, 0.003),
        (959.8, 0, 696.0, 0, 956.9, 224.2, 0, 0, 1),
        (-0.369, 0.197, 0.001, 0.0006, -0.068),
    )
    model = camera.model(KITTI_SIZE)
    assert (model.matrix[0, 0], model.distortion) == (721.5, ())


def test_a_simulators_default_p_gives_way_to_k():
    camera = replace(pinhole(), projection=pinhole((320, 240), 277).projection, rectified=True)
    assert camera.model(KITTI_SIZE).matrix[0, 0] == 720


def test_a_raw_image_stays_raw_however_much_its_rectification_shrinks_it():
    size, wide = (1280, 720), (-0.3, 0.1, 0, 0, -0.015)
    camera = replace(pinhole(size, 700), distortion=wide, projection=pinhole(size, 400).projection)
    assert str(camera.model(size)) == "distorted, focal length 700 px"


def test_binning_and_a_window_keep_each_ray():
    whole = pinhole((1600, 1200))
    part = replace(whole, binning=(2, 2), region=(200, 100, 800, 600))
    np.testing.assert_allclose(
        part.model((400, 300)).rays(np.array([[50.0, 70]])),
        whole.model((1600, 1200)).rays(np.array([[300.0, 240]])),
    )


@pytest.mark.parametrize(
    ("camera", "cause"),
    [
        (CameraInfo((0, 0), (0,) * 12), "focal length is zero"),
        (pinhole((640, 480)), "is for 640x480 images"),
        (pinhole((375, 1242)), "is for 375x1242 images"),
        (replace(pinhole((320, 240)), size=KITTI_SIZE), "principal point is far from the centre"),
        (replace(pinhole(), size=(4968, 1500), binning=(4, 4)), "of another size or binning"),
        (replace(pinhole((3840, 2160)), size=(0, 0)), "principal point is far from the centre"),
        (replace(pinhole(), distortion=(np.nan,) * 5), "not finite"),
        (replace(pinhole(), distortion=BARREL, distortion_model="odd"), "'odd'"),
    ],
)
def test_an_unusable_calibration_names_its_fault(camera, cause):
    with pytest.raises(UdetError, match=cause):
        camera.model(KITTI_SIZE)
