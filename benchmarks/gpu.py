"""The CUDA graph against YOLO26n in half precision under one. It needs no ROS."""

import importlib.util
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.timing import kitti_frames, race
from udet_ros import Detector
from udet_ros.utils.arrays import Image


def run(options: Namespace) -> None:
    """Race from host memory to host memory."""
    if not torch.cuda.is_available():
        print("not measured: there is no GPU")
        return
    images = [frame.image for frame in kitti_frames(options.data)]
    field: dict[str, Callable[[Image], object]] = {"udet_ros": Detector.load(device="cuda")}
    if importlib.util.find_spec("ultralytics"):
        field["YOLO26n"] = _yolo(images[0])
    else:
        print("YOLO26n is not measured: ultralytics is not installed")
    print(torch.cuda.get_device_name())
    for name, timing in race(field, images).items():
        print(f"{name:<10}{timing}")


def _yolo(image: Image) -> Callable[[Image], object]:
    from benchmarks import rivals

    example = torch.from_numpy(rivals.scaled(image)[1])
    network = rivals.Yolo("yolo26n", example).half().cuda()
    pixels, graph, stream = example.cuda(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    staging = example.pin_memory()
    with torch.no_grad():
        with torch.cuda.stream(stream):
            for _ in range(3):
                network(pixels)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph, stream=stream):
            boxes, scores = network(pixels)
            packed = torch.column_stack([boxes, scores])

    def infer(_canvas: Image) -> Any:
        pixels.copy_(staging, non_blocking=True)
        graph.replay()
        output = packed.cpu().numpy()
        return output[:, :4], output[:, 4]

    rival = rivals.Rival(infer, network.suppresses, image)
    rival.canvas = staging.numpy()
    return rival
