from contextlib import suppress

import cv2
import numpy as np
import pytest
from support import SEEDS

from udet_ros import UdetError
from udet_ros.messages.common import header_message
from udet_ros.messages.ranges import cloud_message, locate_frame, read_cloud, read_depth
from udet_ros.messages.stored import BagMessageFactory
from udet_ros.structures.camera import Frame, Scan
from udet_ros.structures.transforms import TransformTree

FACTORY = BagMessageFactory()
POINTS = np.random.default_rng(0).normal(0, 20, (12, 3)).astype(np.float32)


def cloud(step=16, offsets=(0, 4, 8), kind="<f4", rows=1, padding=0, **changes):
    layout = {"names": list("xyz"), "formats": [kind] * 3, "offsets": offsets, "itemsize": step}
    table = np.zeros(12, layout)
    table["x"], table["y"], table["z"] = POINTS.T
    data = np.pad(table.view(np.uint8).reshape(rows, -1), ((0, 0), (0, padding)))
    fields = [
        FACTORY("sensor_msgs/PointField", name=name, offset=at, datatype=7 + kind.endswith("8"))
        for name, at in zip("xyz", offsets, strict=True)
    ]
    values = {"height": rows, "width": 12 // rows, "point_step": step, "row_step": data.shape[1]}
    values |= {"fields": fields[::-1], "data": data.ravel(), "is_bigendian": kind[0] == ">"}
    return FACTORY("sensor_msgs/PointCloud2", **values | changes)


@pytest.mark.parametrize(
    "message",
    [
        *(cloud(step) for step in (12, 18, 22, 26, 32, 48)),
        cloud(26, (2, 10, 18), "<f8"),
        cloud(kind=">f4"),
        cloud(rows=3, padding=7),
        cloud(rows=3, row_step=0),
        cloud(rows=3, row_step=9999),
        cloud_message(FACTORY, 0, Scan(POINTS, "", np.eye(4))),
    ],
)
def test_every_layout_gives_the_same_points(message):
    np.testing.assert_array_equal(read_cloud(message), POINTS)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (cloud(width=13), "has 192 bytes"),
        (cloud(width=10**8), "the limit is"),
        (cloud(fields=[]), "no field x"),
        (cloud(point_step=10), "z lies beyond"),
    ],
)
def test_a_bad_scan_names_its_fault(message, cause):
    with pytest.raises(UdetError, match=cause):
        read_cloud(message)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_fields_give_points_or_a_clear_error(seed):
    random = np.random.default_rng(seed)
    for width, height, step, row_step in random.integers((8, 4, 30, 100), size=(300, 4)).tolist():
        with suppress(UdetError):
            message = cloud(width=width, height=height, point_step=step, row_step=row_step)
            assert read_cloud(message).shape == (width * height, 3)


def depth_image(encoding, pixels, stamp=0, frame_id="camera"):
    return FACTORY(
        "sensor_msgs/Image",
        header=header_message(FACTORY, stamp, frame_id),
        height=1,
        width=pixels.size,
        step=pixels.nbytes,
        encoding=encoding,
        data=pixels.view(np.uint8),
    )


def test_depth_is_in_metres_in_every_encoding():
    millimetres = np.array([0, 1500, 60000], "<u2")
    png = np.concatenate(
        [np.zeros(12, np.uint8), cv2.imencode(".png", millimetres[None])[1].ravel()]
    )
    for message in (
        depth_image("16UC1", millimetres),
        depth_image("mono16", millimetres),
        depth_image("32FC1", np.array([0, 1.5, 60], "<f4")),
        FACTORY("sensor_msgs/CompressedImage", format="16UC1; compressedDepth png", data=png),
    ):
        np.testing.assert_allclose(read_depth(message), [[0, 1.5, 60]], rtol=1e-6)
    with pytest.raises(UdetError, match="not '32FC1; compressedDepth'"):
        read_depth(
            FACTORY("sensor_msgs/CompressedImage", format="32FC1; compressedDepth", data=png)
        )


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (depth_image("16UC1", np.ones(2, "<u2"), stamp=10**9), "within 0.12 s"),
        (depth_image("16UC1", np.ones(2, "<u2"), frame_id="depth"), "not registered"),
        (depth_image("bgr8", np.ones(2, "<u2")), "not 'bgr8'"),
        (cloud(header=header_message(FACTORY, 0, "lidar")), "no static transform links"),
    ],
)
def test_ranges_that_cannot_be_used_leave_a_remark(message, cause):
    frame = locate_frame(Frame(np.zeros((1, 1, 3))), lambda: None, message, TransformTree())
    assert frame.ranges is None
    assert cause in frame.remarks[0]
