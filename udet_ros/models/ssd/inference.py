"""All of a frame's dense work as one static-shape module, which each back end compiles."""

import torch
from torch import Tensor, nn

from udet_ros.backends.backend import Precision
from udet_ros.models.ssd.anchors import decode_boxes, decode_variances, make_anchors
from udet_ros.models.ssd.file import Model
from udet_ros.models.ssd.network import Network
from udet_ros.models.ssd.packing import Packing
from udet_ros.models.ssd.quantization import quantise
from udet_ros.uncertainty.attenuation import class_moments
from udet_ros.uncertainty.painting import Painter


class InferenceModule(nn.Module):
    """Pixels to the best candidates and the heatmap's grid, with no data-dependent shape."""

    anchors: Tensor
    each_class: Tensor

    def __init__(self, model: Model, width: int, height: int, precision: Precision) -> None:
        """Fix the input size and the network's precision. Decoding is always float32."""
        super().__init__()
        architecture, classes = model.header.architecture, len(model.classes)
        self.packing = Packing(architecture, width, height)
        self._dtype = torch.float16 if precision == "float16" else torch.float32
        self.network = Network.of(model).to(self._dtype)
        if precision == "int8":
            quantise(self.network, model.header.int8)
        self.register_buffer("anchors", make_anchors(architecture, height, width))
        self.register_buffer("each_class", torch.eye(classes + 1))
        self.painter = Painter(*self.packing.grid_shape)
        self.eval()

    def forward(self, image: Tensor) -> Tensor:
        """Take 1 x H x W x 3 uint8 BGR. Return one float32 vector, so that one copy fetches it."""
        return torch.cat([part.flatten() for part in self.parts(image).values()])

    def parts(self, image: Tensor) -> dict[str, Tensor]:
        """Return the outputs in `Packing`'s order. Those of candidates have one column each."""
        # Permuting last lets OpenVINO keep the pixels' layout, which saves a millisecond.
        normalised = self.network.normalise(image.to(self._dtype)).permute(0, 3, 1, 2)
        features = self.network.backbone(normalised)
        predictions = self.network.predict(features, self.packing.height, self.packing.width)
        logits, logit_noise, offsets, box_noise = (output[0] for output in predictions[:4])
        boxes = decode_boxes(offsets, self.anchors)
        best = (logits[:-1].amax(dim=0) - logits[-1]).topk(self.packing.count).indices
        best_boxes, best_logits = boxes.index_select(1, best), logits.index_select(1, best)
        if self.packing.architecture.variances:
            variances = logit_noise.exp()
            means, spreads = class_moments(
                best_logits, variances.index_select(1, best), self.each_class
            )
            box_variances = decode_variances(box_noise.index_select(1, best), best_boxes)
            # An anchor's heat is the variance of its likeliest class. Beyond the candidates,
            # that is background.
            heat = class_moments(logits, variances, self.each_class[-1:])[1][0]
            likeliest = spreads.gather(0, best_logits.argmax(dim=0, keepdim=True))[0]
            grid = self.painter(boxes, heat.scatter(0, best, likeliest))
            parts = {
                "probabilities": means[:-1],
                "box_variances": box_variances,
                "class_variances": spreads[:-1],
                "heatmap": grid,
            }
        else:
            parts = {"probabilities": best_logits.softmax(dim=0)[:-1]}
        return {"boxes": best_boxes, **parts, "scene": features[0].float().mean(dim=(0, 2, 3))}
