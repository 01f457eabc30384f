import json
import resource
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import needs_onnxruntime, udet

from udet_ros import Detector, __version__
from udet_ros.datasets.splits import read_split
from udet_ros.io.bag_reader import Bag
from udet_ros.io.frame_source import ReadErrors
from udet_ros.io.images import read_image, write_image
from udet_ros.io.kitti import read_annotations
from udet_ros.io.sources import open_source
from udet_ros.training.selection import spread_out

UDET = [sys.executable, "-m", "udet_ros"]


def records(folder):
    return [json.loads(line) for line in (folder / "detections.jsonl").read_text().splitlines()]


@pytest.fixture
def folder(tmp_path, street):
    (tmp_path / "my pictures").mkdir()
    for name in ("a.PNG", "b.png"):
        write_image(tmp_path / "my pictures" / name, street)
    return tmp_path / "my pictures"


def test_detect_writes_the_librarys_result_in_every_form(folder, tmp_path, street):
    out, result = tmp_path / "out", Detector.load(min_score=0.2)(street)
    assert (
        udet("detect", folder, "--out", out, "--min-score=0.2", "--kitti", "--pictures", "--video")
        == 0
    )
    first, second = records(out)
    assert (first["frame"], second["frame"]) == ("a", "b")
    assert [found["box"] for found in first["detections"]] == result.detections.boxes.tolist()
    assert not {"position", "track_id"} & set(first["detections"][0])
    assert len(read_annotations(out / "kitti/b.txt", scored=True).boxes) == len(result.detections)
    assert read_image(out / "pictures/a.jpg").shape == street.shape
    assert open_source(out / "video.mp4").count == 2


def test_a_drive_its_bags_and_its_folder_with_calib_agree(drive, tmp_path):
    for storage in ("mcap", "sqlite3"):
        assert udet("kitti2bag", drive, tmp_path / storage, "--storage", storage) == 0
    outputs = []
    for number, source in enumerate((drive, tmp_path / "mcap", tmp_path / "sqlite3")):
        assert udet("detect", source, "--out", tmp_path / str(number)) == 0
        outputs.append(records(tmp_path / str(number)))
    assert (
        udet("detect", drive / "image_02/data", "--calib", drive.parent, "--out", tmp_path / "f")
        == 0
    )
    cars = [lines[-1]["detections"][0] for lines in (*outputs, records(tmp_path / "f"))]
    assert len({tuple(line["stamp"] for line in lines) for lines in outputs}) == 1
    for car in cars[1:3]:
        np.testing.assert_allclose(car["velocity"], cars[0]["velocity"], atol=1e-6)
    np.testing.assert_allclose(cars[3]["position"], cars[0]["position"], rtol=0.15, atol=0.2)
    assert cars[0]["velocity"][2] < -5, "the vehicle drives past a parked car"


def test_kitti2bag_takes_all_four_cameras(drive, tmp_path):
    for path in drive.parent.glob("calib_*.txt"):
        shutil.copy(path, tmp_path)
    for number in range(4):
        shutil.copytree(drive / "image_02", tmp_path / f"drive/image_0{number}")
    assert udet("kitti2bag", tmp_path / "drive", tmp_path / "bag") == 0
    bag = Bag(tmp_path / "bag", ReadErrors())
    assert sorted(bag.counts.values()) == [1] + [12] * 8
    assert next(bag.messages(["/kitti/camera_gray_right/image_raw"]))[1].encoding == "mono8"
    assert "durability: transient_local" in (tmp_path / "bag/metadata.yaml").read_text()
    links = {
        link.child: link.pose
        for link in open_source(
            tmp_path / "bag", topic="/kitti/camera_color_left/image_raw"
        ).transforms
    }
    baseline = (links["camera_color_left"].inv() * links["camera_color_right"]).translation
    np.testing.assert_allclose(baseline, (0.53, 0, 0), atol=0.01)


def test_an_unreadable_image_is_named_and_the_rest_is_kept(folder, tmp_path, caplog):
    (folder / "a.PNG").write_bytes(b"\x89PNG")
    assert udet("detect", folder, "--out", tmp_path / "out") == 1
    assert "a.PNG" in caplog.text
    assert [line["frame"] for line in records(tmp_path / "out")] == ["b"]


def test_nothing_is_overwritten(folder, caplog):
    assert udet("detect", folder, "--out", folder) == 1
    assert "already exists" in caplog.text
    assert len(list(folder.iterdir())) == 2


@pytest.mark.parametrize("extra", ["--pictures", "--video", "--bag", "--bag --storage=sqlite3"])
def test_a_full_disk_leaves_nothing_that_looks_whole(folder, tmp_path, detector, extra):
    detector.warm_up(640, 272)
    run = subprocess.run(
        [*UDET, "detect", folder, "--out", tmp_path / "out", "--min-score=1", *extra.split()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)),
        capture_output=True,
        text=True,
    )
    assert (run.returncode, "Traceback" in run.stderr) == (1, False), run.stderr
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        (["--version"], 0, __version__),
        (["detect", "--help"], 0, "examples:"),
        (["detect"], 2, "required"),
        (["detect", "missing.mp4", "--out", "o"], 1, "missing.mp4 does not exist"),
        (["detect", ".", "--out", "o", "--camera-height=-1"], 1, "camera_height"),
        (["evaluate"], 1, "give either"),
        (["train", "--data", "nowhere", "--out", "o"], 1, "no data set at nowhere"),
    ],
)
def test_exit_codes_and_messages(tmp_path, arguments, code, text):
    run = subprocess.run([*UDET, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, text in run.stdout + run.stderr) == (code, True)
    assert "Traceback" not in run.stderr


def test_without_ros_the_commands_say_what_is_missing(monkeypatch, caplog, capsys):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    assert udet("node") == udet("play", ".") == udet("doctor") == 1
    assert "source a ROS 2 installation" in caplog.text
    lines = capsys.readouterr().out
    assert ("FAULT ROS" in lines, "ok    model" in lines) == (True, True)


def test_select_saves_a_data_set_that_reads_back(drive, tmp_path, capsys):
    assert udet("select", drive, "--count=3", "--out", tmp_path / "out") == 0
    frames = read_split(tmp_path / "out", "train").frames
    assert [frame.name for frame in frames] == capsys.readouterr().out.split()[::5]
    assert len(frames) == 3
    assert all(frame.objects.named(["Car"]).any() for frame in frames)


def test_selection_skips_neighbours_and_blind_frames():
    doubts = [5, 9, 8, 1, 2, -np.inf, -np.inf, -np.inf]
    assert spread_out([n * 10**9 for n in range(8)], doubts, 5, 1.5) == {1, 4}


@needs_onnxruntime
def test_export_writes_checked_onnx(tmp_path):
    assert (
        udet("export", "--size", 640, 480, "--pixel-budget=60000", "--out", tmp_path / "m.onnx")
        == 0
    )
    model = onnx.load(tmp_path / "m.onnx")
    onnx.checker.check_model(model)
    assert [output.name for output in model.graph.output][:2] == ["boxes", "probabilities"]
    assert [side.dim_value for side in model.graph.input[0].type.tensor_type.shape.dim] == [
        1,
        224,
        288,
        3,
    ]
    assert b"site-packages" not in (tmp_path / "m.onnx").read_bytes()
