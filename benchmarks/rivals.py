"""Other detectors, built offline from their configurations, each as pixels in and boxes out.

Their weights are random, which costs the same time. Their normalisation layers are fitted to a
real frame, and their score cut is set to let a realistic number of boxes through.
"""

import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList

from udet_ros.settings import Settings
from udet_ros.structures.detections import MIN_PROBABILITY
from udet_ros.structures.letterbox import Letterbox
from udet_ros.uncertainty.redundancy import nms
from udet_ros.utils.arrays import Floats, Image

_SETTINGS_FOLDER = tempfile.TemporaryDirectory()
os.environ |= {
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_VERBOSE": "false",
    "YOLO_CONFIG_DIR": _SETTINGS_FOLDER.name,
    "NNCF_CI": "1",
}
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
warnings.simplefilter("ignore")

import ultralytics.nn.tasks  # noqa: E402

ultralytics.settings.update({"sync": False})

CLASSES = 6
_CANDIDATES = 100
"""Before suppression: about ten objects' worth."""


class Yolo(nn.Module):
    """1 x H x W x 3 uint8 to K x 4 corners and K scores."""

    def __init__(self, name: str, example: Tensor) -> None:
        super().__init__()
        model = ultralytics.nn.tasks.DetectionModel(f"{name}.yaml", nc=CLASSES, verbose=False)
        self.model = _settled(model, example).fuse(verbose=False)
        head = self.model.model[-1]
        head.export, head.format, self.suppresses = True, "openvino", not head.end2end

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Predict."""
        output = self.model(_unit(image, self))[0].float()
        if not self.suppresses:
            return output[:, :4], output[:, 4]
        centres, halves = output[:2], output[2:4] / 2
        return torch.cat([centres - halves, centres + halves]).T, output[4:].amax(dim=0)


class Ssd(nn.Module):
    """The same for torchvision's SSDs, without their resizing to a small square."""

    suppresses = True

    def __init__(self, name: str, example: Tensor) -> None:
        super().__init__()
        model = getattr(detection, name)(weights_backbone=None, num_classes=CLASSES + 1)
        self.backbone, self.head = _settled(model.backbone, example), model.head.eval()
        pixels = _unit(example, self)
        features = list(self.backbone(pixels).values())
        self.anchors = model.anchor_generator(ImageList(pixels, [pixels.shape[2:]]), features)[0]
        self.coder = model.box_coder

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Predict."""
        outputs = self.head(list(self.backbone(_unit(image, self)).values()))
        boxes = self.coder.decode_single(outputs["bbox_regression"][0], self.anchors)
        return boxes, outputs["cls_logits"][0].softmax(dim=1)[:, 1:].amax(dim=1)


NETWORKS: dict[str, Callable[[Tensor], Yolo | Ssd]] = {
    "YOLO26n": lambda example: Yolo("yolo26n", example),
    "YOLO11n": lambda example: Yolo("yolo11n", example),
    "SSDlite": lambda example: Ssd("ssdlite320_mobilenet_v3_large", example),
    "SSD300": lambda example: Ssd("ssd300_vgg16", example),
}


class Rival:
    """A whole frame: scaled as ours is, run, cut and suppressed."""

    def __init__(self, infer: Callable[[Image], Sequence[Floats]], suppresses: bool, image: Image):
        self._infer, self._suppresses = infer, suppresses
        self._scaling, self.canvas = scaled(image)

    def __call__(self, image: Image) -> Floats:
        """Return N x 4 boxes in the image's pixels."""
        self._scaling.place(image, self.canvas[0])
        boxes, scores = self._infer(self.canvas)
        kept = np.argpartition(-scores, _CANDIDATES)[:_CANDIDATES]
        boxes, scores = boxes[kept], scores[kept]
        if self._suppresses:
            boxes = boxes[nms(boxes, scores)]
        return np.asarray(boxes * (self._scaling.zoom * 2))


def scaled(image: Image) -> tuple[Letterbox, Image]:
    """Return our scaling of an image, and the 1 x H x W x 3 input that it gives."""
    scaling = Letterbox.fit(image.shape[1], image.shape[0], Settings().pixel_budget)
    return scaling, scaling.placed(image)[None]


def on_openvino(name: str, image: Image, *, int8: bool = True) -> dict[str, Rival]:
    """Return a rival at the CPU's best float precision, and in int8 as NNCF quantises it."""
    import nncf
    import openvino

    nncf.set_log_level(logging.ERROR)
    canvas = scaled(image)[1]
    example = torch.from_numpy(canvas)
    with torch.no_grad():
        network = NETWORKS[name](example).eval()
        network(example)
        program = torch.export.export(network, (example,))
    graphs = {"float": openvino.convert_model(program, input=[canvas.shape])}
    if int8:
        graphs["int8"] = nncf.quantize(
            graphs["float"],
            nncf.Dataset([canvas]),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=1,
            advanced_parameters=nncf.AdvancedQuantizationParameters(disable_bias_correction=True),
        )

    def rival(graph: Any) -> Rival:
        compiled = openvino.Core().compile_model(graph, "CPU", {"PERFORMANCE_HINT": "LATENCY"})
        request = compiled.create_infer_request()

        def infer(pixels: Image) -> Any:
            return request.infer(pixels, share_inputs=True, share_outputs=True).to_tuple()

        return Rival(infer, network.suppresses, image)

    return {f"{name}, OpenVINO {precision}": rival(graph) for precision, graph in graphs.items()}


def as_shipped(image: Image, size: int | tuple[int, int]) -> Callable[[Image], object]:
    """Return YOLO26n's own `predict` on the CPU, at a longest side or a height and width."""
    model = ultralytics.YOLO("yolo26n.yaml")
    _settled(model.model, torch.from_numpy(scaled(image)[1]))

    def predict(image: Image) -> object:
        found = model.predict(image, imgsz=size, device="cpu", conf=0, max_det=10, verbose=False)
        return found[0].boxes.xyxy.numpy()

    return predict


def exported(path: Path) -> Any:
    """Return an ONNX file as Ultralytics runs it."""
    return ultralytics.YOLO(path, task="detect")


def with_candidates(name: str, image: Image) -> Any:
    """Return Ultralytics' own model, with its class biases set so that some boxes pass our cut."""
    model, example = ultralytics.YOLO(f"{name}.yaml"), torch.from_numpy(scaled(image)[1])
    network = _settled(model.model, example)
    best = network(_unit(example, network))[0][0, 4:].amax(dim=0).logit()
    share = 1 - 3 * _CANDIDATES / len(best)  # At 640 px it has a third of these anchors.
    for branch in network.model[-1].cv3:
        branch[-1].bias += torch.tensor(MIN_PROBABILITY).logit() - best.quantile(share)
    return model


def _unit(image: Tensor, module: nn.Module) -> Tensor:
    return image.permute(0, 3, 1, 2).to(next(module.parameters()).dtype) * (1 / 255)


def _settled(module: Any, example: Tensor) -> Any:
    """Fit the normalisation layers, without which activations would fade to denormal numbers."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        module.train()(_unit(torch.cat([example, example.flip(2)]), module))
    return module.eval().requires_grad_(False)
