import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ros_support import OWN, answer

from benchmarks.rig import PATIENCE_S, Process
from udet_ros.io.bag_reader import Bag
from udet_ros.io.frame_source import ReadErrors
from udet_ros.io.images import read_image, write_image
from udet_ros.io.sources import open_source

needs_launch = pytest.mark.skipif(not shutil.which("ros2"), reason="needs a full ROS install")


def demo(root, out, source=""):
    variables = os.environ | {"UDET_DEMO_SOURCE": str(source), "UDET_DEMO_OUT": str(out)}
    command = [sys.executable, root / "examples/demo/run.py"]
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)


@pytest.mark.usefixtures("street")
def test_the_demo_needs_no_data(pytestconfig, tmp_path):
    run = demo(pytestconfig.rootpath, tmp_path / "out")
    assert run.returncode == 0, run.stderr
    assert "frames sent:     50" in run.stdout
    answered = Bag(tmp_path / "out/bag", ReadErrors()).counts[
        f"/{OWN}", "udet_ros/msg/UncertainDetectionArray"
    ]
    assert f"frames answered: {answered}\n" in run.stdout
    assert open_source(tmp_path / "out/video.mp4").count > 0
    assert read_image(tmp_path / "out/still.png").shape == (272, 640, 3)


def test_the_demo_fails_on_a_missing_source(pytestconfig, tmp_path):
    run = demo(pytestconfig.rootpath, tmp_path / "out", tmp_path / "nothing")
    assert (run.returncode, run.stderr) == (1, f"demo: {tmp_path / 'nothing'} does not exist\n")


def test_two_computers_through_a_cut_and_a_restored_link(
    street, tmp_path, monkeypatch, pytestconfig
):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=os.pathsep)
    isolated = ["unshare", "--user", "--map-root-user", "--net"]
    if subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("this system does not allow network namespaces")
    write_image(tmp_path / "street.png", street)
    script = Path(__file__).with_name("two_computers.py")
    run = subprocess.run(
        [*isolated, sys.executable, script, tmp_path], capture_output=True, text=True, timeout=400
    )
    assert run.stdout.split() == ["linked", "stale", "restored"], run.stderr


@needs_launch
def test_the_vehicle_launch_file(rig, street):
    options = [
        f"namespace:={rig.namespace}",
        "image:=front",
        "min_score:=0",
        "warm_up_sizes:=640x272",
    ]
    launch = Process(
        ["ros2", "launch", "--noninteractive", "udet_ros", "detector.launch.py", *options]
    )
    try:
        rig.listen(OWN)
        assert answer(rig, rig.publisher("front"), street).detections[-1].score < 0.05
    finally:
        assert launch.stop() == 0
    assert "finished cleanly" in launch.log


@needs_launch
def test_the_replay_launch_file(rig, drive):
    rig.listen("detections_3d")
    options = [f"namespace:={rig.namespace}", f"source:={drive}", "rviz:=false", "rate:=0.3"]
    launch = Process(["ros2", "launch", "udet_ros", "replay.launch.py", *options])
    try:
        rig.until(lambda: len(rig.heard["detections_3d"]) == 12)
        assert launch.popen.wait(PATIENCE_S) == 0
    finally:
        launch.stop()
    assert "published 12 frames" in launch.log
