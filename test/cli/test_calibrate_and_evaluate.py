import json
import re

import pytest
from support import detections_of, udet, write_kitti

from udet_ros import Detector
from udet_ros.datasets.splits import read_split
from udet_ros.datasets.yolo import write_example, write_manifest
from udet_ros.models.ssd.file import Model


def subset(data, root, **splits):
    (root / "ImageSets").mkdir(parents=True)
    (root / "training").symlink_to(data / "kitti/training")
    (root / "ImageSets/drives.csv").symlink_to(data / "kitti/ImageSets/drives.csv")
    for name, step in splits.items():
        names = (data / f"kitti/ImageSets/{name}.txt").read_text().split()[::step]
        (root / f"ImageSets/{name}.txt").write_text("\n".join(names))
    return root


def report_of(folder):
    return json.loads((folder / "report.json").read_text())


def test_the_bundled_model_keeps_its_accuracy_and_calibration(data, tmp_path):
    assert udet("evaluate", "--data", data / "kitti", "--quick", "--out", tmp_path / "r") == 0
    figures = {
        name: figure["value"] for name, figure in report_of(tmp_path / "r")["headline"].items()
    }
    for name, floor in (("Car", 80), ("Pedestrian", 50), ("Cyclist", 50)):
        assert figures[f"ap_{name}"] >= floor
    assert 0.87 <= figures["coverage_90"] <= 0.93


def test_calibrating_an_uncalibrated_model_makes_its_error_bars_true(data, tmp_path):
    root, raw = subset(data, tmp_path / "few", calib=4), tmp_path / "raw.safetensors"
    Model.load().updated(calibration={}).save(raw)
    options = ["--data", root, "--split=calib", "--precision=float32"]
    assert udet("calibrate", "--model", raw, *options, "--out", tmp_path / "new.safetensors") == 0
    options += ["--model", tmp_path / "new.safetensors", "--quick", "--out", tmp_path / "r"]
    assert udet("evaluate", *options) == 1, "it was fitted to these frames"
    assert udet("evaluate", *options, "--allow-seen") == 0
    report = report_of(tmp_path / "r")
    for figures in report["methods"].values():
        assert 3 < figures["mahalanobis"] < 4.2
    assert report["positions"]["with the mounting"]["all"]["coverage_90"] == pytest.approx(
        0.9, abs=0.03
    )


def test_calibration_refuses_too_little_and_what_was_trained_on(data, tmp_path, caplog):
    root, out = subset(data, tmp_path / "few", calib=20, train=20), tmp_path / "new.safetensors"
    squares = write_kitti(tmp_path / "squares", {"calib": [str(n) for n in range(50)]})
    for options, cause in (
        (["--data", root], "too few frames to calibrate: 17"),
        (["--data", root, "--split=train"], "overlaps the model's training frames"),
        (["--data", squares, "--backend=torch", "--pixel-budget=32768"], "too few true detections"),
    ):
        assert udet("calibrate", *options, "--out", out) == 1
        assert cause in caplog.text
    assert not out.exists()


def test_result_files_score_as_the_model_does(data, tmp_path):
    root, pictures = subset(data, tmp_path / "few", val=24), tmp_path / "pictures"
    pictures.mkdir()
    for frame in read_split(root, "val").frames:
        (pictures / frame.image.name).symlink_to(frame.image)
    assert udet("detect", pictures, "--out", tmp_path / "d", "--kitti", "--min-score=0") == 0
    files = ["--labels", root / "training/label_2", "--results", tmp_path / "d/kitti"]
    assert udet("evaluate", *files, "--out", tmp_path / "a") == 0
    assert udet("evaluate", "--data", root, "--out", tmp_path / "b") == 0
    assert report_of(tmp_path / "a")["ap"]["Car"] == report_of(tmp_path / "b")["ap"]["Car"]
    assert {"clean", "blur", "noise", "darkness", "fog"} <= set(
        report_of(tmp_path / "b")["conditions"]
    )


def test_the_page_is_self_contained_and_a_class_name_stays_text(tmp_path, street):
    name, model = "<script>$\\x$", Model.load()
    architecture = dict(model.header.architecture) | {"classes": (name, *model.classes[1:])}
    model.updated(architecture=architecture).save(tmp_path / "m.safetensors")
    write_manifest(tmp_path / "set", [name])
    box = Detector.load()(street).detections.boxes[0]
    write_example(tmp_path / "set", "<b>", street, detections_of(box + 1))
    options = ["--data", tmp_path / "set", "--split=train", "--quick", "--out", tmp_path / "r"]
    assert udet("evaluate", "--model", tmp_path / "m.safetensors", *options) == 0
    page = (tmp_path / "r/report.html").read_text()
    assert ("<script" in page, "&lt;script&gt;" in page, "&lt;b&gt;" in page) == (False, True, True)
    assert set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}
