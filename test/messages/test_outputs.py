import numpy as np
import pytest
from scipy.spatial.transform import RigidTransform, Rotation
from support import detections_of, pinhole, result_of

from udet_ros.messages.common import header_message
from udet_ros.messages.outputs import OUTPUTS
from udet_ros.messages.stored import BagMessageFactory, typestore
from udet_ros.pipeline import Pipeline
from udet_ros.structures.camera import Frame
from udet_ros.structures.poses import Pose
from udet_ros.structures.transforms import OPTICAL_IN_BODY, Extrinsics

FACTORY = BagMessageFactory()
GREY = np.full((375, 1242, 3), 90, np.uint8)


def messages_of(detector, state="ok", **camera):
    result = result_of(detections_of([300, 185, 400, 245], 4), state=state)
    scene = Pipeline(detector).build_scene(Frame(GREY, 5, "optical", **camera), result)
    header = header_message(FACTORY, 5, "optical")
    return {topic: output.build(FACTORY, header, scene) for topic, output in OUTPUTS.items()}


def test_what_is_unknown_has_huge_variances_or_is_absent(detector):
    messages = messages_of(detector)
    (own,), (flat,) = messages["uncertain_detections"].detections, messages["detections"].detections
    assert (own.position_valid, own.velocity_valid) == (False, False)
    for variances in (
        own.position_covariance[::4],
        own.velocity_covariance[::4],
        flat.results[0].pose.covariance[::7],
    ):
        assert (variances >= 1e9).all()
    assert (flat.bbox.center.position.x, flat.bbox.size_y) == (350, 60)
    assert messages["detections_3d"] is messages["risk_grid"] is messages["tracks"] is None


def test_a_mounting_without_a_calibration_gives_no_risk_grid_and_keeps_out_of_all_ahead(detector):
    messages = messages_of(detector, extrinsics=Extrinsics(1.65))
    cells = messages["keep_out"].data.reshape(320, 320)
    assert (messages["risk_grid"], cells[160, 170], cells[160, 150]) == (None, 100, -1)


def test_tracks_and_keep_out_are_in_the_fixed_frame(detector):
    """The camera is far from the origin, as in UTM, and looks along y."""
    turned = RigidTransform.from_components([4e5, 5e6, 1.65], Rotation.from_euler("z", np.pi / 2))
    pose = Pose("odom", (turned * OPTICAL_IN_BODY).as_matrix())
    messages = messages_of(detector, camera=pinhole(), extrinsics=Extrinsics(1.65), pose=pose)
    tracks, grid = messages["tracks"], messages["keep_out"]
    seen, (track,) = messages["uncertain_detections"].detections[0].position, tracks.tracks
    assert (tracks.header.frame_id, grid.header.frame_id, tracks.fixed) == ("odom", "odom", True)
    place = np.array([track.position.x, track.position.y])
    np.testing.assert_allclose(place, (4e5 + seen.x, 5e6 + seen.z), atol=1e-6, rtol=0)
    assert track.covariance[7] > 2 * track.covariance[0], "the error of depth lies along y"
    origin = grid.info.origin.position
    rows, columns = np.nonzero(grid.data.reshape(grid.info.height, -1) == 100)
    marked = np.column_stack([columns, rows]) * grid.info.resolution + (origin.x, origin.y)
    np.testing.assert_allclose(marked.mean(axis=0), place, atol=2.5, rtol=0)
    assert (set(grid.data), origin.z) == ({-1, 100}, 0)


def test_poses_are_metric_and_orientation_is_unknown(detector):
    messages = messages_of(detector, camera=pinhole(), extrinsics=Extrinsics(1.65))
    (own,) = messages["uncertain_detections"].detections
    for topic in ("detections", "detections_3d"):
        pose = messages[topic].detections[0].results[0].pose
        covariance = pose.covariance.reshape(6, 6)
        assert pose.pose.position == own.position
        assert np.array_equal(covariance[:3, :3].ravel(), own.position_covariance)
        assert (covariance.diagonal()[3:] >= 1e9).all()
    assert messages["risk_grid"].header.frame_id == "optical_ground"
    first, *rest = messages["markers"].markers
    assert first.action == first.DELETEALL
    assert sorted(marker.ns for marker in rest) == ["ellipses", "labels", "objects"]


def test_the_grid_has_the_images_stamp_and_the_car_in_the_right_cell(detector):
    messages = messages_of(detector, camera=pinhole(), extrinsics=Extrinsics(1.65))
    grid, position = messages["risk_grid"], messages["uncertain_detections"].detections[0].position
    assert grid.header.stamp.nanosec == 5
    row, column = divmod(int(grid.data.argmax()), grid.info.width)
    corner = np.array([grid.info.origin.position.x, grid.info.origin.position.y])
    cell = corner + grid.info.resolution * np.array([column, row])
    np.testing.assert_allclose(cell, (position.z, -position.x), atol=1.5)


def test_a_first_position_has_no_velocity(detector):
    (own,) = messages_of(detector, camera=pinhole())["uncertain_detections"].detections
    assert own.position_covariance[::4].max() < 100
    assert own.velocity_covariance[::4].min() >= 1e9


def test_outer_boxes_and_the_miss_map_carry_the_results_values(detector):
    messages = messages_of(detector)
    outer, miss_map = messages["outer_boxes"], messages["miss_map"]
    assert (outer.confidence, outer.calibrated) == (0.99, True)
    assert [(b.label, b.box.tolist()) for b in outer.boxes] == [("Car", [288, 173, 412, 257])]
    assert (miss_map.encoding, miss_map.width, miss_map.height) == ("32FC1", 311, 94)
    assert set(miss_map.data.view(np.float32)) == {0.125}


def test_a_blind_frame_has_no_array_that_would_read_as_a_clear_road(detector):
    messages = messages_of(detector, "blind", camera=pinhole())
    assert messages["detections"] is messages["detections_3d"] is messages["outer_boxes"] is None
    assert messages["uncertain_detections"].state == "blind"


HASHES = {
    "vision_msgs/msg/Detection2DArray": "214274120007f4a683866481336b70310268cfa107aebe9d594a6acf75bda968",
    "vision_msgs/msg/Detection3DArray": "793f5eab9595ac1c0da07873cc859db42eae51f0ee76056db8562515d830e018",
    "vision_msgs/msg/LabelInfo": "3d37df4015cdf660cc851c51897f2acd957e1ca6205ba0a99aebffb9406b0783",
    "udet_ros/msg/OuterBox": "5f81564548ae48194534d7a5d878c663254353672910e5377af467ff8743484f",
    "udet_ros/msg/OuterBoxArray": "5f5e21adfb8817e627732bf4cc471e42e6e9b406beb63d1265e748e532c16eb1",
    "udet_ros/msg/Track": "3ae9ab6e6c5ee4b5ed3a713274b315c9ec2db8bd529b695280326b618f36146b",
    "udet_ros/msg/TrackArray": "e7f99617a3aae41b536c2a10c6c58d788d8ba0bf2261f3a75b909df20a76bc58",
    "udet_ros/msg/UncertainDetection": "1650d5f0f3b5197a3eb7f5a8ff949826f0325a3949ccff596e2bd13cbaf95ccd",
    "udet_ros/msg/UncertainDetectionArray": "f36f9d1fd7fabb4860c437309a0fcc14738530daab092aa02a356e94fcc15640",
}


@pytest.mark.parametrize("name", HASHES)
def test_type_hashes_never_change(name):
    """Recorded bags depend on ours, and the real vision_msgs has the others."""
    assert typestore().hash_rihs01(name) == f"RIHS01_{HASHES[name]}"
