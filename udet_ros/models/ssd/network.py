"""The single-shot detector: a timm backbone, a top-down pyramid and a head at each level."""

import math
from typing import NamedTuple

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from udet_ros.models.ssd.architecture import GREY, STRIDES, Architecture
from udet_ros.models.ssd.channels import Chain
from udet_ros.models.ssd.file import Model
from udet_ros.utils.errors import UdetError
from udet_ros.utils.tensor_files import Tensors

_GREY_SPREAD = 58.0
"""ImageNet's deviation, in grey levels."""

_LOG_VARIANCE_LIMIT = 8.0
_OBJECT_PRIOR = 0.002
"""The probability of each object class at every anchor before training."""
_MAP_PRIOR_LOGIT = -3.0


class Predictions(NamedTuple):
    """Outputs for N images, C classes and A anchors.

    Background is the last class. Without variance outputs, the two log variances have no rows.
    Without `Architecture.maps`, the two maps have no channels.
    """

    logits: Tensor
    """N x (C + 1) x A."""
    logit_log_variances: Tensor
    """N x (C + 1) x A."""
    offsets: Tensor
    """N x 4 x A, for `anchors.decode_boxes`."""
    box_log_variances: Tensor
    """N x 4 x A, for `anchors.decode_variances`."""
    coverage: Tensor
    """N x 1 x H/8 x W/8: the logit that a road user's box covers the cell."""
    view: Tensor
    """N x 2 x H/16 x W/16: the logits that the cell is blocked, and that it is not upright."""


class Network(nn.Module):
    """An anchor-based detector with a variance for every class logit and box edge."""

    def __init__(self, architecture: Architecture, *, pretrained: bool = False) -> None:
        """Build the layers. Only `pretrained`, which fetches ImageNet weights, downloads."""
        super().__init__()
        self.architecture = architecture
        self.backbone = _backbone(architecture, pretrained=pretrained).eval()
        with torch.no_grad():
            probes = self.backbone(torch.zeros(1, 3, 128, 128))
        width, logits = architecture.width, len(architecture.classes) + 1
        self.output_sizes = [logits, logits, 4, 4] if architecture.variances else [logits, 0, 4, 0]
        self.laterals = nn.ModuleList(_block(probe.shape[1], width, 1) for probe in probes)
        self.towers = nn.ModuleList(
            nn.Sequential(*(_block(width, width, kernel) for kernel in kernels))
            for kernels in architecture.tower_kernels
        )
        self.heads = nn.ModuleList(self._head(len(shapes)) for shapes in architecture.anchors)
        if architecture.maps:
            self.coverage_head, self.view_head = _map_head(width, 1), _map_head(width, 2)
        self._narrow()
        self.train()

    @classmethod
    def of(cls, model: Model) -> "Network":
        """Build a model's network, for inference."""
        network = cls(model.header.architecture)
        try:
            network.load_state_dict(as_torch(model.weights))
        except RuntimeError as error:
            raise UdetError(f"the model's weights do not fit its architecture: {error}") from error
        return network.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Predictions:
        """Predict for N x 3 x H x W BGR grey levels. H and W are multiples of 32."""
        return self.predict(self.backbone(self.normalise(images)), *images.shape[2:])

    def normalise(self, levels: Tensor) -> Tensor:
        """Turn grey levels, in any layout, into the backbone's input."""
        if self.architecture.lifts_shadows:
            levels = (levels * 255).sqrt()
        return (levels - GREY) * (1 / _GREY_SPREAD)

    def predict(self, features: list[Tensor], height: int, width: int) -> Predictions:
        """Predict from the backbone's maps of inputs of this size."""
        pyramid = self._pyramid(features, height, width)
        outputs = [
            head(level).reshape(level.shape[0], sum(self.output_sizes), -1)
            for head, level in zip(self.heads, pyramid, strict=True)
        ]
        # Half precision cannot hold a pixel position, so all that follows is float32.
        logits, logit_noise, offsets, box_noise = torch.split(
            torch.cat(outputs, dim=2).float(), self.output_sizes, dim=1
        )
        if self.architecture.maps:
            coverage, view = self.coverage_head(pyramid[0]), self.view_head(pyramid[1])
        else:
            coverage, view = pyramid[0][:, :0], pyramid[1][:, :0]
        limit = _LOG_VARIANCE_LIMIT
        return Predictions(
            logits,
            logit_noise.clamp(-limit, limit),
            offsets,
            box_noise.clamp(-limit, limit),
            coverage.float(),
            view.float(),
        )

    def _pyramid(self, features: list[Tensor], height: int, width: int) -> list[Tensor]:
        """Merge the backbone's maps from the coarsest down. Return them finest first."""
        pyramid: list[Tensor] = []
        for level in reversed(range(len(STRIDES))):
            merged = self.laterals[level](features[level])
            grid = [height // STRIDES[level], width // STRIDES[level]]
            if list(merged.shape[2:]) != grid:  # Unpadded backbones, such as Inception.
                merged = functional.interpolate(merged, grid, mode="bilinear")
            if pyramid:
                merged = merged + functional.interpolate(pyramid[0], scale_factor=2.0)
            pyramid.insert(0, self.towers[level](merged))
        return pyramid

    def _narrow(self) -> None:
        if not self.architecture.channels:
            return
        for name, count in self.architecture.channels.items():
            chain = Chain.starting_at(self, name)
            chain.keep(torch.arange(min(count, chain.reader.in_channels)))
        try:
            self.eval()(torch.zeros(1, 3, 128, 128))
        except RuntimeError as error:
            names = " or ".join(self.architecture.channels)
            raise UdetError(f"channels: more than one layer reads {names}") from error

    def _head(self, anchors: int) -> nn.Conv2d:
        head = nn.Conv2d(self.architecture.width, sum(self.output_sizes) * anchors, 1)
        nn.init.normal_(head.weight, std=0.01)
        bias = torch.zeros(sum(self.output_sizes), anchors)
        bias[: len(self.architecture.classes)] = math.log(_OBJECT_PRIOR)
        head.bias = nn.Parameter(bias.flatten())
        return head


def as_numpy(tensors: dict[str, Tensor]) -> Tensors:
    """Bring named tensors to the host, as a file stores them."""
    return {name: tensor.numpy(force=True) for name, tensor in tensors.items()}


def as_torch(tensors: Tensors) -> dict[str, Tensor]:
    """Undo `as_numpy`."""
    return {name: torch.tensor(array) for name, array in tensors.items()}


def _block(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def _map_head(inputs: int, outputs: int) -> nn.Conv2d:
    head = nn.Conv2d(inputs, outputs, 1)
    nn.init.normal_(head.weight, std=0.01)
    head.bias = nn.Parameter(torch.full((outputs,), _MAP_PRIOR_LOGIT))
    return head


def _backbone(architecture: Architecture, *, pretrained: bool) -> nn.Module:
    name = architecture.backbone
    try:
        backbone: nn.Module = timm.create_model(
            name, pretrained=pretrained, features_only=True, out_indices=(-3, -2, -1)
        )
        for module in architecture.skipped:
            backbone.get_submodule(module)
            backbone.set_submodule(module, nn.Identity())
    except (RuntimeError, AttributeError) as error:
        raise UdetError(f"cannot build the backbone {name}: {error}") from error
    if pretrained:
        # ImageNet weights expect RGB. Swapping them once spares a swap in every frame.
        first = next(layer for layer in backbone.modules() if isinstance(layer, nn.Conv2d))
        first.weight.data = first.weight.data.flip(1)
    return backbone
