import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore
from support import pinhole

from udet_ros import UdetError
from udet_ros.io.bag_writer import create_bag
from udet_ros.io.images import write_image
from udet_ros.io.sources import open_source
from udet_ros.io.video import VideoWriter
from udet_ros.messages.common import camera_info_message, header_message
from udet_ros.messages.images import image_message
from udet_ros.messages.stored import BagMessageFactory, typestore

FACTORY = BagMessageFactory()
IMAGES = np.random.default_rng(0).integers(256, size=(12, 300, 400, 3), dtype=np.uint8)
IMAGE = "sensor_msgs/msg/Image"


def message(number):
    return image_message(FACTORY, header_message(FACTORY, number + 1, "optical"), IMAGES[number])


def write_ros2(path, storage="mcap", topics=("/front/image_raw",), numbers=range(12)):
    with create_bag(path, storage) as bag:
        for number in numbers:
            for topic in topics:
                bag.write(topic, number + 1, message(number))
            info = camera_info_message(FACTORY, message(number).header, pinhole((400, 300)))
            bag.write("/front/camera_info", number + 1, info)
    return next(file for file in path.iterdir() if file.suffix != ".yaml")


def write_ros1(path, compression=None):
    writer, old = rosbag1.Writer(path), get_typestore(Stores.ROS1_NOETIC)
    if compression:
        writer.set_compression(writer.CompressionFormat[compression])
    with writer:
        link = writer.add_connection("/image", IMAGE, typestore=old)
        for number in range(12):
            data = typestore().cdr_to_ros1(typestore().serialize_cdr(message(number), IMAGE), IMAGE)
            writer.write(link, number + 1, data)
    return path


def assert_reads(source, least=12, most=12):
    frames = list(source.frames())
    assert least <= len(frames) <= most
    assert np.array_equal([frame.image for frame in frames], IMAGES[: len(frames)])
    assert [frame.stamp for frame in frames] == list(range(1, len(frames) + 1))
    return frames


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
def test_a_ros2_bag_reads_as_a_folder_a_file_and_without_metadata(tmp_path, storage):
    file = write_ros2(tmp_path / "my bag.bag", storage)
    assert assert_reads(open_source(file.parent))[0].camera.size == (400, 300)
    assert_reads(open_source(file))
    (file.parent / "metadata.yaml").unlink()
    assert_reads(source := open_source(file.parent))
    source.errors.check()


@pytest.mark.parametrize("mode", ["FILE", "MESSAGE"])
def test_a_compressed_ros2_bag(tmp_path, mode):
    writer = rosbag2.Writer(tmp_path / "bag", version=9)
    writer.set_compression(rosbag2.CompressionMode[mode], rosbag2.CompressionFormat.ZSTD)
    with writer:
        link = writer.add_connection("/image", IMAGE, typestore=typestore())
        for number in range(12):
            writer.write(link, number + 1, typestore().serialize_cdr(message(number), IMAGE))
    assert_reads(open_source(tmp_path / "bag"))


def test_a_split_bag_reads_in_order(tmp_path):
    (tmp_path / "bag").mkdir()
    for number in range(12):
        write_ros2(tmp_path / str(number), numbers=[number]).rename(
            tmp_path / f"bag/b_{number}.mcap"
        )
    assert_reads(open_source(tmp_path / "bag"))


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: write_ros2(folder / "bag"),
        lambda folder: write_ros2(folder / "bag", "sqlite3"),
        lambda folder: write_ros1(folder / "one.bag"),
        lambda folder: write_ros1(folder / "one.bag", "LZ4"),
        lambda folder: write_ros1(folder / "one.bag", "BZ2"),
    ],
)
def test_a_cut_off_bag_gives_what_is_left_and_reports_the_loss(tmp_path, write):
    file = write(tmp_path)
    assert_reads(open_source(file.parent))
    file.write_bytes(file.read_bytes()[: int(0.7 * file.stat().st_size)])
    assert_reads(source := open_source(file.parent), least=5, most=9)
    with pytest.raises(UdetError, match="damaged"):
        source.errors.check()


def test_several_cameras_are_listed_and_one_can_be_chosen(tmp_path):
    write_ros2(tmp_path / "bag", topics=["/a/image", "/b/image"])
    with pytest.raises(UdetError, match=r"several cameras.*/a/image, /b/image"):
        open_source(tmp_path / "bag")
    with pytest.raises(UdetError, match=r"no images on /c.*/a/image, /b/image"):
        open_source(tmp_path / "bag", topic="/c")
    assert assert_reads(open_source(tmp_path / "bag", topic="b/image"))[0].camera is None


def test_real_bags(data):
    realsense = list(open_source(data / "bags/single_depth_color_640x480.bag").frames())
    assert realsense[0].image.shape == (480, 640, 3)
    assert np.ptp(realsense[0].image.astype(int), axis=2).any(), "the colour stream, not depth"
    assert realsense[0].camera.model((640, 480)).matrix[0, 0] > 300
    assert len(list(open_source(data / "bags/ros2bag_tools_images").frames())) == 3


def test_a_folder_is_read_in_natural_order_past_a_bad_file(tmp_path):
    for name in ("10.PNG", "2.jpg", "._2.jpg"):
        write_image(tmp_path / name, IMAGES[0])
    (tmp_path / "3.png").write_text("not a picture")
    source = open_source(tmp_path)
    assert [frame.name for frame in source.frames()] == ["2", "10"]
    with pytest.raises(UdetError, match=r"3\.png"):
        source.errors.check()


def test_a_video_keeps_its_frames_and_pace(tmp_path):
    video = VideoWriter(tmp_path / "odd size.mp4")
    for number in range(6):
        video.write(np.full((75, 99, 3), 40 * number, np.uint8), number * 40_000_000)
    video.close()
    frames = list(open_source(tmp_path / "odd size.mp4").frames())
    assert [round(frame.image.mean() / 40) for frame in frames] == list(range(6))
    assert set(np.diff([frame.stamp for frame in frames])) == {40_000_000}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("x.bag", "no message can be read"),
        ("x.mcap", "no message can be read"),
        ("x.mp4", "not an image"),
        ("x.txt", "not an image"),
    ],
)
def test_a_file_that_is_not_what_it_claims(tmp_path, name, cause):
    (tmp_path / name).write_text("some words\n" * 99)
    with pytest.raises(UdetError, match=cause):
        open_source(tmp_path / name)
