"""`udet detect` on bags of JPEG frames, and the share of a training step spent loading data."""

import re
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

import numpy as np
import psutil
import torch

from benchmarks.timing import DRIVE, kitti_frames, race
from udet_ros import Detector
from udet_ros.datasets.splits import read_split
from udet_ros.io.bag_writer import create_bag
from udet_ros.io.images import list_images
from udet_ros.messages.common import camera_info_message, header_message
from udet_ros.messages.stored import BagMessageFactory
from udet_ros.models.ssd.file import Model
from udet_ros.training.distributed import DistributedContext
from udet_ros.training.loop import train
from udet_ros.training.mosaics import Mosaics
from udet_ros.training.recipe import Recipe
from udet_ros.utils.memory import keep_freed_memory

_STEPS = 20


def run(options: Namespace) -> None:
    """Measure both."""
    frames, factory = kitti_frames(options.data), BagMessageFactory()
    bare = race({"": Detector.load()}, [frame.image for frame in frames])[""].median
    files = list(list_images(options.data / DRIVE / "image_02/data").values())
    print(f"bare detector: {1000 / bare:.1f} frames a second")
    with tempfile.TemporaryDirectory() as name:
        for count in (150, 1500):
            with create_bag(path := Path(name) / f"bag{count}") as bag:
                for number in range(count):
                    header = header_message(factory, stamp := (number + 1) * 10**8, "optical")
                    data = np.frombuffer(files[number % len(files)].read_bytes(), np.uint8)
                    image = factory("sensor_msgs/CompressedImage", header=header, data=data)
                    assert frames[0].camera
                    bag.write(
                        "/camera_info",
                        stamp,
                        camera_info_message(factory, header, frames[0].camera),
                    )
                    bag.write("/image/compressed", stamp, image)
            seconds, whole, memory = _detect(path)
            rate = count / seconds
            print(
                f"{count} frames: {rate:.1f} a second, {rate * bare / 1000:.0%} of that; ", end=""
            )
            print(f"{count / whole:.1f} with start-up; at most {memory:.0f} MB resident")
        _loading(options.data, Path(name))


def _detect(bag: Path) -> tuple[float, float, float]:
    command = [sys.executable, "-m", "udet_ros", "detect", str(bag), "--out", f"{bag}.out"]
    started, memory = time.monotonic(), 0
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            memory = max(memory, psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.1)
        stated = re.search(r"\(([\d.]+) s\)", process.communicate()[1])
    assert stated
    return float(stated[1]), time.monotonic() - started, memory / 1e6


def _loading(data: Path, folder: Path) -> None:
    split, model, times = read_split(data / "kitti", "train"), Model.load(), []
    recipe = Recipe(architecture=model.header.architecture, steps=_STEPS)
    mosaics, loads = Mosaics(split.frames, recipe), []
    for _ in range(2):  # The first pass decodes the images, as a run's first minute does.
        started = time.perf_counter()
        for index in range(_STEPS * recipe.batch_size):
            mosaics[index]
        loads.append((time.perf_counter() - started) / _STEPS)
    keep_freed_memory()  # As `udet train` does.
    member, checkpoint = DistributedContext(torch.device("cpu")), folder / "checkpoint"
    train(split, recipe, checkpoint, member, lambda *_: times.append(time.perf_counter()), model)
    step = np.median(np.diff(times))
    print(f"training step {1000 * step:.0f} ms, of which loading data {loads[1] / step:.1%}")
