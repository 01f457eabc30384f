import numpy as np
import pytest
from scipy.spatial.transform import RigidTransform, Rotation
from support import SEEDS

from udet_ros import UdetError
from udet_ros.structures.poses import PoseBuffer, Sample, pose_link
from udet_ros.structures.transforms import OPTICAL_IN_BODY, Transform, TransformTree

MS = 10**6
MOUNTING = RigidTransform.from_translation([1, 0, 1.5]) * OPTICAL_IN_BODY
STATIC = TransformTree([Transform("base_link", "optical", MOUNTING)])


def at(ms):
    """A vehicle that drives and turns, near UTM's 5,000 km."""
    return RigidTransform.from_components(
        [5e6 + ms / 100, 0, 0], Rotation.from_euler("z", ms / 2000)
    )


def sample(ms, parent="odom", pose=None, sign=1):
    pose = at(ms) if pose is None else pose
    return Sample(
        ms * MS, parent, np.concatenate([pose.translation, sign * pose.rotation.as_quat()])
    )


def buffer_of(*samples):
    buffer = PoseBuffer()
    for one in samples:
        buffer.add("base_link", one)
    return buffer


@pytest.mark.parametrize("seed", SEEDS)
def test_poses_are_interpolated_and_extrapolated_a_little(seed):
    random = np.random.default_rng(seed)
    buffer = buffer_of(*(sample(ms, sign=random.choice([-1, 1])) for ms in range(0, 1001, 50)))
    for ms in [*random.integers(1000, size=20).tolist(), 1035]:
        pose = buffer.pose("/optical", ms * MS, STATIC)
        np.testing.assert_allclose(pose.matrix, (at(ms) * MOUNTING).as_matrix(), atol=1e-4, rtol=0)
    link = pose_link(pose, "optical", STATIC)
    assert link[:2] == ("odom", "base_link")
    np.testing.assert_allclose(link.pose.as_matrix(), at(1035).as_matrix(), atol=1e-4, rtol=0)
    with pytest.raises(UdetError, match="from odom to base_link is not known"):
        buffer.pose("optical", 1200 * MS, STATIC)


def test_odom_is_preferred_so_a_jump_of_map_changes_nothing():
    buffer = buffer_of(sample(0), sample(100))
    for ms, x in ((0, 0), (50, 0), (100, 40)):
        buffer.add("odom", sample(ms, "map", RigidTransform.from_translation([x, 0, 0])))
    in_odom, in_map = (buffer.pose("optical", 100 * MS, STATIC, name) for name in ("", "map"))
    assert (in_odom.fixed_frame, in_map.matrix[0, 3] - in_odom.matrix[0, 3]) == ("odom", 40)
    with pytest.raises(UdetError, match="optical is not below earth"):
        buffer.pose("optical", 0, STATIC, "earth")
    assert PoseBuffer().pose("optical", 0, STATIC) is None


def test_a_mounting_that_is_sent_once_a_second_is_held():
    buffer = buffer_of(sample(1800), sample(1900))
    for ms in (0, 1000):
        buffer.add("optical", sample(ms, "base_link", MOUNTING))
    pose = buffer.pose("optical", 1900 * MS, TransformTree())
    np.testing.assert_allclose(pose.matrix, (at(1900) * MOUNTING).as_matrix(), atol=1e-6, rtol=0)
    assert buffer.with_steady_links(TransformTree()).parents == {"optical": "base_link"}


def test_time_that_starts_again_forgets_the_old_poses():
    buffer = buffer_of(sample(5000), sample(5100), sample(0), sample(100))
    assert buffer.pose("optical", 50 * MS, STATIC).matrix[0, 3] == pytest.approx(
        5e6 + 1.5, abs=0.01
    )


def test_two_publishers_that_disagree_are_named():
    buffer = buffer_of(*(sample(ms, pose=at(ms % 20 * 100)) for ms in range(0, 100, 10)))
    with pytest.raises(
        UdetError, match="two publishers disagree on the link from odom to base_link"
    ):
        buffer.pose("optical", 90 * MS, STATIC)
