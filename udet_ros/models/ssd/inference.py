"""All of a frame's dense work as one static-shape module, which each back end compiles."""

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from udet_ros.backends.backend import Precision
from udet_ros.models.ssd.anchors import decode_boxes, decode_variances, make_anchors
from udet_ros.models.ssd.architecture import COARSE_REDUCTION, GREY, STRIDES
from udet_ros.models.ssd.file import Model
from udet_ros.models.ssd.network import Network, Predictions
from udet_ros.models.ssd.quantization import quantise
from udet_ros.structures.detections import MAX_CANDIDATES
from udet_ros.uncertainty.attenuation import class_moments
from udet_ros.uncertainty.heatmap import grid_shape
from udet_ros.uncertainty.rasteriser import Rasteriser

_MIN_COARSE_HEIGHT_PX = 280
"""In the input. Below this the full-size pass finds an object, and gives it sharper edges."""
_RULED_OUT = 30.0
"""Added to a logit of background."""


class InferenceModule(nn.Module):
    """Pixels to the K best candidates of C classes, maps and scene features.

    No shape depends on the data, and no value is read on the host, so a CUDA graph can replay it.

    | Output | Shape | Present |
    |---|---|---|
    | `boxes` | 4 x K, in input pixels | always |
    | `probabilities` | C x K | always |
    | `box_variances` | 4 x K, in input pixels squared | with `Architecture.variances` |
    | `class_variances` | C x K | with `Architecture.variances` |
    | `heatmap` | H/16 x W/16 | with `Architecture.variances` |
    | `scene` | F | always |
    | `coverage` | H/8 x W/8 logits | with `Architecture.maps` |
    | `blocked`, `inverted` | H/16 x W/16 logits | with `Architecture.maps` |
    """

    anchors: Tensor
    each_class: Tensor

    def __init__(self, model: Model, width: int, height: int, precision: Precision) -> None:
        """Fix the input size and the network's precision. Decoding is always float32."""
        super().__init__()
        self._architecture = model.header.architecture
        self._width, self._height = width, height
        self._dtype = torch.float16 if precision == "float16" else torch.float32
        self.network = Network.of(model).to(self._dtype)
        if precision == "int8":
            quantise(self.network, model.header.int8)
        anchors = [make_anchors(self._architecture, height, width)]
        if self._architecture.coarse_pass:
            # OpenVINO gives wrong int8 results if two convolutions share their weights.
            self.coarse_network = copy.deepcopy(self.network)
            self._coarse_shape = [
                math.ceil(side / COARSE_REDUCTION / STRIDES[-1]) * STRIDES[-1]
                for side in (height, width)
            ]
            anchors.append(COARSE_REDUCTION * make_anchors(self._architecture, *self._coarse_shape))
        self._fine_count = anchors[0].shape[1]
        self.register_buffer("anchors", torch.cat(anchors, dim=1))
        self.register_buffer("each_class", torch.eye(len(model.classes) + 1))
        self._count = min(MAX_CANDIDATES, self.anchors.shape[1])
        self.rasteriser = Rasteriser(*grid_shape((width, height)))
        self.eval()

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        """Take 1 x H x W x 3 uint8 BGR. Return float32 outputs by name."""
        # Permuting last lets OpenVINO keep the pixels' layout, which saves a millisecond.
        normalised = self.network.normalise(image.to(self._dtype)).permute(0, 3, 1, 2)
        features = self.network.backbone(normalised)
        predictions = self.network.predict(features, self._height, self._width)
        if self._architecture.coarse_pass:
            predictions = self._with_coarse_pass(predictions, image)
        logits = predictions.logits[0]
        boxes = decode_boxes(predictions.offsets[0], self.anchors)
        best = (logits[:-1].amax(dim=0) - logits[-1]).topk(self._count).indices
        best_boxes, best_logits = boxes.index_select(1, best), logits.index_select(1, best)

        outputs = {"boxes": best_boxes}
        if self._architecture.variances:
            logit_variances = predictions.logit_log_variances[0].exp()
            means, variances = class_moments(
                best_logits, logit_variances.index_select(1, best), self.each_class
            )
            box_log_variances = predictions.box_log_variances[0].index_select(1, best)
            # The heatmap shows the variance of each anchor's likeliest class. For an anchor that
            # is not a candidate, that class is background.
            _, background = class_moments(logits, logit_variances, self.each_class[-1:])
            likeliest = variances.gather(0, best_logits.argmax(dim=0, keepdim=True))
            outputs["probabilities"] = means[:-1]
            outputs["box_variances"] = decode_variances(box_log_variances, best_boxes)
            outputs["class_variances"] = variances[:-1]
            outputs["heatmap"] = self.rasteriser(
                boxes, background[0].scatter(0, best, likeliest[0])
            )
        else:
            outputs["probabilities"] = best_logits.softmax(dim=0)[:-1]
        outputs["scene"] = features[0].float().mean(dim=(0, 2, 3))
        if self._architecture.maps:
            outputs["coverage"] = predictions.coverage[0, 0]
            outputs["blocked"] = predictions.view[0, 0]
            outputs["inverted"] = predictions.view[0, 1]
        return outputs

    def _with_coarse_pass(self, fine: Predictions, image: Tensor) -> Predictions:
        """Append the anchors of a small copy of the image, for large objects only.

        An object that fills the view is wider than the network's receptive field at full size.
        """
        # Each small pixel is the mean of four samples. Pooling would cost OpenVINO two reorderings.
        step, (rows, columns) = COARSE_REDUCTION, self._coarse_shape
        height, width = self._height // step, self._width // step
        offsets = step // 4, 3 * step // 4
        samples = [
            image[:, y : height * step : step, x : width * step : step].to(self._dtype)
            for y in offsets
            for x in offsets
        ]
        padding = 0, 0, 0, columns - width, 0, rows - height
        small = functional.pad(sum(samples[1:], samples[0]) / 4, padding, value=GREY)
        small = self.network.normalise(small).permute(0, 3, 1, 2)
        coarse = self.coarse_network.predict(self.coarse_network.backbone(small), rows, columns)
        boxes = decode_boxes(coarse.offsets[0], self.anchors[:, self._fine_count :])
        is_small = (boxes[3] - boxes[1] < _MIN_COARSE_HEIGHT_PX).float()
        coarse = coarse._replace(
            logits=coarse.logits + _RULED_OUT * self.each_class[:, -1:] * is_small
        )
        joined = (torch.cat(pair, dim=2) for pair in zip(fine[:4], coarse[:4], strict=True))
        return Predictions._make([*joined, fine.coverage, fine.view])
