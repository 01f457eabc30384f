"""Eight-bit convolutions, written as rounding steps that OpenVINO turns into integer kernels."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from udet_ros.arrays import Image
from udet_ros.model.file import LayerInput
from udet_ros.model.network import Network

_WEIGHT_LEVELS = 63
"""Seven bits. Without VNNI a CPU adds pairs of products in 16 bits, which eight would overflow."""

_CLIPPED_SHARE = 2e-5
"""Of a frame's activations. Keeping rare outliers would coarsen all the rest."""


class _Rounded(nn.Module):
    def __init__(self, layer: nn.Conv2d, inputs: LayerInput) -> None:
        super().__init__()
        self.layer = layer
        self._levels = (-128, 127) if inputs.signed else (0, 255)
        self._step = inputs.limit / self._levels[1]
        self._weight_steps = (layer.weight.abs().amax(dim=(1, 2, 3)) / _WEIGHT_LEVELS).clamp(1e-9)
        self._zeros = torch.zeros_like(self._weight_steps, dtype=torch.int32)
        # Rounding the weights shifts the output's mean. Undoing that halves the error of int8.
        lost = (layer.weight - self._weight()).sum(dim=(2, 3), keepdim=True)
        means = torch.tensor(inputs.means)[None, :, None, None]
        self._bias = functional.conv2d(means, lost, layer.bias, groups=layer.groups).flatten()

    def forward(self, features: Tensor) -> Tensor:
        features = torch.fake_quantize_per_tensor_affine(features, self._step, 0, *self._levels)
        output: Tensor = self.layer._conv_forward(features, self._weight(), self._bias)
        return output

    def _weight(self) -> Tensor:
        return torch.fake_quantize_per_channel_affine(
            self.layer.weight, self._weight_steps, self._zeros, 0, -64, _WEIGHT_LEVELS
        )


def quantise(network: Network, inputs: dict[str, LayerInput]) -> None:
    """Round the inputs and weights of each named convolution, in place."""
    for name, layer in list(network.named_modules()):
        if name in inputs and isinstance(layer, nn.Conv2d):
            network.set_submodule(name, _Rounded(layer, inputs[name]))


def measure_inputs(network: Network, canvases: Iterable[Image]) -> dict[str, LayerInput]:
    """Describe what each plain convolution receives, over H x W x 3 inputs of the network."""
    seen: dict[str, list[tuple[bool, float, Tensor]]] = defaultdict(list)

    def record(name: str, _layer: nn.Module, inputs: tuple[Tensor]) -> None:
        values = inputs[0].permute(0, 2, 3, 1).flatten(0, 2)
        largest = values.abs().flatten().topk(int(_CLIPPED_SHARE * values.numel()) + 1).values
        seen[name].append((bool(values.min() < 0), float(largest[-1]), values.mean(dim=0)))

    hooks = [
        layer.register_forward_pre_hook(partial(record, name))
        for name, layer in network.named_modules()
        if type(layer) is nn.Conv2d
    ]
    for canvas in canvases:
        network(torch.from_numpy(canvas)[None].permute(0, 3, 1, 2).float())
    for hook in hooks:
        hook.remove()
    inputs = {}
    for name, records in seen.items():
        signs, limits, means = zip(*records, strict=True)
        inputs[name] = LayerInput(
            signed=any(signs),
            limit=max(float(np.quantile(limits, 0.9)), 1e-6),
            means=tuple(round(mean, 4) for mean in torch.stack(means).mean(dim=0).tolist()),
        )
    return inputs
