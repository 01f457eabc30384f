import numpy as np
import pytest
from scipy.spatial.transform import RigidTransform, Rotation
from support import SEEDS

from udet_ros.structures.transforms import OPTICAL_IN_BODY, Extrinsics, Transform, TransformTree


@pytest.mark.parametrize("seed", SEEDS)
def test_the_ground_frame_is_level_below_the_camera(seed):
    random = np.random.default_rng(seed)
    turn = Rotation.from_euler("ZYX", random.uniform(-1, 1, 3) * (3, 0.5, 0.2))
    pose = RigidTransform.from_components(random.uniform(0.5, 3, 3), turn) * OPTICAL_IN_BODY
    extrinsics = TransformTree([Transform("base_footprint", "optical", pose)]).extrinsics("optical")
    ground, heading = (pose * extrinsics.ground_pose).as_matrix(), turn.apply([1, 0, 0])[:2]
    np.testing.assert_allclose(ground[:3, 3], [*pose.translation[:2], 0], atol=1e-9)
    np.testing.assert_allclose(ground[:3, 2], [0, 0, 1], atol=1e-9)
    np.testing.assert_allclose(ground[:2, 0], heading / np.linalg.norm(heading))


def test_a_camera_pitched_down_sees_the_horizon_above_its_centre():
    _, y, z = Extrinsics.pitched(1.5, 0.2).ground_axes[:, 0]
    assert y / z == pytest.approx(-np.tan(0.2))


def test_a_body_frame_is_not_upright_and_a_cycle_has_no_extrinsics():
    raised = RigidTransform.from_translation([0, 0, 1.5])
    body = TransformTree([Transform("base_footprint", "camera_link", raised)])
    assert not body.extrinsics("camera_link").is_upright
    cycle = TransformTree([Transform("a", "b", raised), Transform("b", "a", raised)])
    assert cycle.extrinsics("a") is None


@pytest.mark.parametrize("seed", SEEDS)
def test_a_lookup_between_two_branches_takes_points_across(seed):
    random = np.random.default_rng(seed)
    left, right = (
        RigidTransform.from_components(random.normal(size=3), Rotation.random(rng=random))
        for _ in range(2)
    )
    tree = TransformTree([Transform("body", "left", left), Transform("body", "right", right)])
    point = random.normal(size=3)
    in_left = tree.lookup("left", "right").apply(point)
    np.testing.assert_allclose(left.apply(in_left), right.apply(point))
