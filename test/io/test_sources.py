import cv2
import numpy as np
import pytest
import zstandard
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import RigidTransform
from support import pinhole

from udet_ros import UdetError
from udet_ros.io.bag_writer import create_bag
from udet_ros.io.images import write_image
from udet_ros.io.sources import open_source
from udet_ros.io.video import VideoWriter
from udet_ros.messages.common import camera_info_message, header_message, transforms_message
from udet_ros.messages.images import image_message
from udet_ros.messages.stored import BagMessageFactory, typestore
from udet_ros.structures.transforms import OPTICAL_IN_BODY, Transform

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
    (tmp_path / "bag/metadata.yaml").unlink()
    for path in (tmp_path / "bag", *(tmp_path / "bag").iterdir()):
        assert_reads(source := open_source(path))
        source.errors.check()


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
def test_a_recording_that_died_while_compressing_its_parts(tmp_path, storage):
    """The first part is compressed, the second half so, and the third not at all."""
    (bag := tmp_path / "bag").mkdir()
    for number in range(3):
        file = write_ros2(
            tmp_path / str(number), storage, numbers=range(4 * number, 4 * number + 4)
        )
        packed = zstandard.compress(file.read_bytes())
        part = bag / f"b_{number}{file.suffix}"
        if number < 2:
            part.with_name(f"{part.name}.zstd").write_bytes(packed[: len(packed) // (number + 1)])
        if number > 0:
            file.rename(part)
    assert_reads(source := open_source(bag))
    source.errors.check()
    (bag / f"b_1{file.suffix}").unlink()
    source = open_source(bag)
    assert 8 <= len(list(source.frames())) < 12
    with pytest.raises(UdetError, match=r"b_1.*zstd is cut off"):
        source.errors.check()


def test_a_part_that_the_metadata_does_not_list_is_read_and_named(tmp_path):
    write_ros2(tmp_path / "bag", numbers=range(6))
    write_ros2(tmp_path / "more", numbers=range(6, 12)).rename(tmp_path / "bag/late.mcap")
    assert_reads(source := open_source(tmp_path / "bag"))
    with pytest.raises(UdetError, match=r"does not list late\.mcap"):
        source.errors.check()


def write_mcap(path, profile, encoding, kind, payloads):
    with path.open("wb") as file:
        writer = McapWriter(file)
        writer.start(profile)
        channel = writer.register_channel("/image", encoding, writer.register_schema(kind, "", b""))
        for number, payload in enumerate(payloads):
            writer.add_message(channel, number + 1, payload, number + 1)
        writer.finish()
    return path


def test_a_whole_mcap_of_another_profile_is_read_or_refused_by_its_type(tmp_path):
    cdr = [typestore().serialize_cdr(message(number), IMAGE) for number in range(12)]
    old = [bytes(typestore().cdr_to_ros1(data, IMAGE)) for data in cdr]
    source = open_source(write_mcap(tmp_path / "a.mcap", "ros1", "ros1", "sensor_msgs/Image", old))
    assert_reads(source)
    source.errors.check()
    with pytest.raises(UdetError, match=r"it has /image \(foxglove\.RawImage\)"):
        open_source(write_mcap(tmp_path / "b.mcap", "", "protobuf", "foxglove.RawImage", [b"1"]))


def first_frame(folder, *records):
    with create_bag(folder / "bag") as bag:
        for topic, stored in [*records, ("/front/image", message(0))]:
            bag.write(topic, 1, stored)
    return next(open_source(folder / "bag").frames())


@pytest.mark.parametrize(
    ("topic", "frame_id", "found"),
    [("/front/image/camera_info", "", True), ("/info", "optical", True), ("/info", "rear", False)],
)
def test_camera_info_is_found_by_its_name_or_its_frame(tmp_path, topic, frame_id, found):
    info = camera_info_message(FACTORY, header_message(FACTORY, 1, frame_id), pinhole((400, 300)))
    assert (first_frame(tmp_path, (topic, info)).camera is not None) == found


@pytest.mark.parametrize(
    ("links", "height"),
    [
        ([("/tf", "base_footprint", 1.5)] * 2, 1.5),
        ([("/robot1/tf_static", "robot1/base_footprint", 1.5)], 1.5),
        ([("/tf_static", "base_footprint", 1), ("/tf_static", "base_footprint", 2)], 2),
        ([("/tf", "base_footprint", 1), ("/tf", "base_footprint", 2)], None),
        ([("/a/tf_static", "base_footprint", 1), ("/b/tf_static", "base_footprint", 2)], None),
        ([("/tf_static", "base_link", 1.5)], None),
    ],
)
def test_a_mounting_is_used_wherever_it_is_unambiguous(tmp_path, links, height):
    def mounted(parent, z):
        pose = RigidTransform.from_translation([0, 0, z]) * OPTICAL_IN_BODY
        return transforms_message(FACTORY, 1, [Transform(parent, "optical", pose)])

    frame = first_frame(tmp_path, *((topic, mounted(parent, z)) for topic, parent, z in links))
    assert getattr(frame.extrinsics, "height", None) == height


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


def test_images_that_are_named_by_time_beside_a_metadata_file(tmp_path):
    names = ["9.95", "10.05", "10.1", "10.15", "10.2"]
    for name in names:
        write_image(tmp_path / f"{name}.png", IMAGES[0, :9])
    (tmp_path / "metadata.yaml").write_text("camera: front")
    assert [frame.name for frame in open_source(tmp_path).frames()] == names


def test_an_mkv_that_outlasts_its_pictures_is_whole_and_a_cut_one_is_not(tmp_path):
    path = tmp_path / "clip.mkv"
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (400, 300))
    for image in [*IMAGES] * 2:
        video.write(image)
    video.release()
    duration_ms = b"\x44\x89\x88"  # As a sound track of 9 s would leave it.
    head, found, rest = path.read_bytes().partition(duration_ms)
    path.write_bytes(head + found + np.array(9000, ">f8").tobytes() + rest[8:])
    source = open_source(path)
    assert (source.count, len(list(source.frames()))) == (90, 24)
    source.errors.check()
    path.write_bytes(path.read_bytes()[: len(rest) // 2])
    source = open_source(path)
    assert len(list(source.frames())) < 13
    with pytest.raises(UdetError, match="cut off"):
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
