import shutil
from itertools import islice

import numpy as np
import pytest
from support import SEEDS, label_line, random_boxes, write_kitti

from udet_ros import UdetError
from udet_ros.datasets.splits import read_split
from udet_ros.io.bag_writer import create_bag, write_drive
from udet_ros.io.camera_files import camera_lookup
from udet_ros.io.kitti import read_annotations, result_line
from udet_ros.io.sources import open_source

AS_SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n  \n"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "case": lambda text: text.replace("Car", "car"),
}


@pytest.mark.parametrize("seed", SEEDS)
def test_results_read_back(tmp_path, seed):
    random = np.random.default_rng(seed)
    boxes, scores = random_boxes(random, 9), random.random(9)
    (tmp_path / "r.txt").write_text("".join(map(result_line, ["Car"] * 9, boxes, scores)))
    objects = read_annotations(tmp_path / "r.txt", scored=True)
    np.testing.assert_allclose(objects.boxes, boxes, atol=0.005)
    np.testing.assert_allclose(objects.scores, scores, atol=1e-6)


@pytest.mark.parametrize("way", AS_SAVED)
def test_files_as_people_save_them_read_the_same(tmp_path, way):
    clean = write_kitti(tmp_path / "clean", {"train": ["1", "2"]})
    saved = write_kitti(tmp_path / "my data", {"train": ["1", "2"]}, ".JPG")
    for path in saved.rglob("*.txt"):
        path.write_bytes(AS_SAVED[way](path.read_text()).encode())
    for a, b in zip(*(read_split(root, "train").frames for root in (clean, saved)), strict=True):
        assert (a.name, a.camera, list(a.objects.names)) == (
            b.name,
            b.camera,
            list(b.objects.names),
        )
        assert np.array_equal(a.objects.boxes, b.objects.boxes)


@pytest.mark.parametrize(
    "line",
    [
        "Car 0 0",
        label_line("Car", (9, 9, 1, 1)),
        label_line("Car", ("1,5", 2, 3, 4)),
        label_line("Car", ("nan", 2, 3, 4)),
    ],
)
def test_a_bad_line_is_named(tmp_path, line):
    (tmp_path / "7.txt").write_text(f"{label_line('Car', (1, 2, 3, 4))}\n\n{line}\n")
    with pytest.raises(UdetError, match=r"7\.txt:3: "):
        read_annotations(tmp_path / "7.txt")


@pytest.mark.parametrize(
    "text",
    [
        "id,raw_drive\n000000,a\n",
        "\ufeffID; Raw_Drive\r\n0;a \r\n;\r\n",
        "id\traw_drive\n0\ta\n \n",
        "id,raw_drive\n0.0,a\n",
    ],
)
def test_the_table_of_drives_as_spreadsheets_save_it(tmp_path, text):
    write_kitti(tmp_path, {"train": ["000000"]})
    (tmp_path / "ImageSets/drives.csv").write_bytes(text.encode())
    assert read_split(tmp_path, "train").drives == ["a"]


def test_the_official_download_is_split_by_drive(tmp_path):
    names = [f"{number:06d}" for number in range(60)]
    made = write_kitti(tmp_path / "made", {"all": names})
    root = tmp_path / "download"
    for part in ("image_2", "label_2", "calib"):
        shutil.move(made / "training" / part, root / f"data_object_{part}/training/{part}")
    with pytest.raises(UdetError, match="devkit_object"):
        read_split(root, "train")
    (mapping := root / "devkit_object/mapping").mkdir(parents=True)
    lines = [f"2011_09_26 2011_09_26_drive_{line // 2:04d}_sync {line}" for line in range(60)]
    (mapping / "train_mapping.txt").write_text("\n".join(lines))
    (mapping / "train_rand.txt").write_text(",".join(map(str, range(60, 0, -1))))
    splits = [read_split(root, name) for name in ("train", "calib", "val")]
    drive_of = {frame.name: frame.drive for split in splits for frame in split.frames}
    assert (sorted(drive_of), drive_of["000000"]) == (names, "2011_09_26_drive_0029_sync")
    assert sum(len(split.drives) for split in splits) == 30


def test_a_ros_camera_yaml(tmp_path):
    (tmp_path / "front.yaml").write_text(
        "image_width: 640\nimage_height: 480\ncamera_name: front\n"
        "camera_matrix: {rows: 3, cols: 3, data: [500., 0, 320, 0, 501, 240, 0, 0, 1]}\n"
        "distortion_coefficients: {rows: 1, cols: 5, data: [-0.1, 1e-3, 0, 0, 0]}\n"
    )
    lens = camera_lookup(tmp_path / "front.yaml")("any").model((640, 480))
    assert (lens.matrix[1, 1], lens.distortion[:2]) == (501, (-0.1, 0.001))


def test_a_raw_drive_has_true_stamps_optics_and_mounting(drive):
    frames = list(open_source(drive).frames())
    first = frames[0]
    assert (len(frames), first.stamp, first.name) == (12, 1317042145_961661696, "0000000000")
    assert first.camera.model((1242, 375)).matrix[0, 0] == pytest.approx(721.5377)
    assert first.extrinsics.height == pytest.approx(1.65, abs=0.03)
    assert first.extrinsics.down[1] > 0.999


def test_a_drive_and_its_bag_give_the_same_poses_and_scans(data, tmp_path):
    drive = open_source(data / "kitti_raw/2011_09_26/2011_09_26_drive_0005_sync")
    frames = list(islice(drive.frames(), 5))
    with create_bag(tmp_path / "bag") as bag:
        write_drive(bag, frames, drive.transforms)
    for frame, stored in zip(frames, open_source(tmp_path / "bag").frames(), strict=True):
        np.testing.assert_allclose(stored.pose.matrix, frame.pose.matrix, atol=1e-6)
        np.testing.assert_array_equal(stored.ranges.points, frame.ranges.points)
        np.testing.assert_allclose(stored.ranges.to_optical, frame.ranges.to_optical, atol=1e-9)
    # The oxts file gives 3.49 m/s forward, and the road lies 1.65 m below the camera.
    step = np.linalg.inv(frames[1].pose.matrix) @ frames[2].pose.matrix
    np.testing.assert_allclose(step[:3, 3], (0, 0, 0.36), atol=0.07)
    scan = frames[0].ranges
    x, y, z = (scan.points @ scan.to_optical[:3, :3].T + scan.to_optical[:3, 3]).T
    assert np.median(y[(abs(x) < 1) & (z < 8)]) == pytest.approx(1.65, abs=0.15)
