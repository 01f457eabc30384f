"""Eight-bit convolutions, written as rounding steps that OpenVINO turns into integer kernels."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from udet_ros.arrays import Image
from udet_ros.model.file import Ranges
from udet_ros.model.network import Network

_WEIGHT_LEVELS = 63
"""Seven bits. Without VNNI a CPU adds pairs of products in 16 bits, which eight would overflow."""

_CLIPPED_SHARE = 2e-5
"""Of a frame's activations, at each end. Keeping rare outliers would coarsen all the rest."""


class _Rounded(nn.Module):
    def __init__(self, layer: nn.Conv2d, low: float, high: float) -> None:
        super().__init__()
        self.layer = layer
        self._levels = (0, 255) if low >= 0 else (-128, 127)
        self._step = max(-low, high, 1e-6) / self._levels[1]
        self._weight_steps = (layer.weight.abs().amax(dim=(1, 2, 3)) / _WEIGHT_LEVELS).clamp(1e-9)
        self._zeros = torch.zeros_like(self._weight_steps, dtype=torch.int32)

    def forward(self, features: Tensor) -> Tensor:
        weight = torch.fake_quantize_per_channel_affine(
            self.layer.weight, self._weight_steps, self._zeros, 0, -64, _WEIGHT_LEVELS
        )
        features = torch.fake_quantize_per_tensor_affine(features, self._step, 0, *self._levels)
        return self.layer._conv_forward(features, weight, self.layer.bias)


def quantise(network: Network, ranges: Ranges) -> None:
    """Round the inputs and weights of each named convolution, in place."""
    for name, layer in list(network.named_modules()):
        if name in ranges and isinstance(layer, nn.Conv2d):
            network.set_submodule(name, _Rounded(layer, *ranges[name]))


def measure_ranges(network: Network, canvases: Iterable[Image]) -> Ranges:
    """Return the range of each plain convolution's input over H x W x 3 network inputs."""
    seen: dict[str, list[tuple[float, float]]] = defaultdict(list)

    def record(name: str, _layer: nn.Module, inputs: tuple[Tensor]) -> None:
        values = inputs[0].permute(0, 2, 3, 1).flatten()
        count = int(_CLIPPED_SHARE * len(values)) + 1
        seen[name].append((-float((-values).topk(count)[0][-1]), float(values.topk(count)[0][-1])))

    hooks = [
        layer.register_forward_pre_hook(partial(record, name))
        for name, layer in network.named_modules()
        if type(layer) is nn.Conv2d
    ]
    for canvas in canvases:
        network(torch.from_numpy(canvas)[None].permute(0, 3, 1, 2).float())
    for hook in hooks:
        hook.remove()
    lows, highs = (
        {name: float(np.quantile([pair[end] for pair in pairs], share)) for name, pairs in seen.items()}
        for end, share in ((0, 0.1), (1, 0.9))
    )
    return {name: (lows[name], highs[name]) for name in seen}
