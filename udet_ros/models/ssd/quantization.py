"""Eight-bit convolutions, written as rounding steps that OpenVINO turns into integer kernels."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from udet_ros.models.ssd.file import LayerInput
from udet_ros.models.ssd.network import Network
from udet_ros.utils.arrays import Image

_WEIGHT_LEVELS = 63
"""Seven bits. Without VNNI a CPU adds pairs of products in 16 bits, which eight would overflow."""

_CLIPPED_SHARE = 2e-5
"""Of a frame's activations. Keeping rare outliers would coarsen all the rest."""

_FRAME_SHARE = 0.9
"""A layer's range is wide enough for this share of the frames."""


class FakeQuantConv(nn.Module):
    """A convolution whose inputs and weights are rounded as int8 kernels round them."""

    def __init__(self, layer: nn.Conv2d, inputs: LayerInput) -> None:
        super().__init__()
        self.layer = layer
        self._gains = torch.tensor(inputs.gains or (1.0,) * layer.in_channels)[:, None, None]
        by_group = layer.weight.unflatten(0, (layer.groups, -1))
        gains_by_group = self._gains.unflatten(0, (layer.groups, 1, -1))
        layer.weight.data = (by_group / gains_by_group).flatten(0, 1)
        self._levels = (-128, 127) if inputs.signed else (0, 255)
        self._step = inputs.limit / self._levels[1]
        self._weight_steps = (layer.weight.abs().amax(dim=(1, 2, 3)) / _WEIGHT_LEVELS).clamp(1e-9)
        self._zeros = torch.zeros_like(self._weight_steps, dtype=torch.int32)
        # Rounding the weights shifts the output's mean. Undoing that halves the error of int8.
        rounding_error = (layer.weight - self._weight()).sum(dim=(2, 3), keepdim=True)
        means = torch.tensor(inputs.means)[None, :, None, None]
        self._bias = functional.conv2d(
            means, rounding_error, layer.bias, groups=layer.groups
        ).flatten()

    def forward(self, features: Tensor) -> Tensor:
        """Convolve N x C x H x W features."""
        features = features * self._gains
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
            network.set_submodule(name, FakeQuantConv(layer, inputs[name]))


def measure_inputs(network: Network, images: Sequence[Image]) -> dict[str, LayerInput]:
    """Describe what each plain convolution receives, over H x W x 3 inputs of the network."""
    peaks = _observe_inputs(network, images, lambda _, values: values.abs().amax(dim=0))
    gains = {
        name: _gains(network.get_submodule(name), torch.stack(parts).quantile(_FRAME_SHARE, dim=0))
        for name, parts in peaks.items()
    }

    def describe(name: str, values: Tensor) -> tuple[bool, float, Tensor]:
        values = values * gains[name]
        largest = values.abs().flatten().topk(int(_CLIPPED_SHARE * values.numel()) + 1).values
        return bool(values.min() < 0), float(largest[-1]), values.mean(dim=0)

    inputs = {}
    for name, records in _observe_inputs(network, images, describe).items():
        signs, limits, means = zip(*records, strict=True)
        inputs[name] = LayerInput(
            signed=any(signs),
            limit=max(float(np.quantile(limits, _FRAME_SHARE)), 1e-6),
            means=_four_digits(torch.stack(means).mean(dim=0)),
            gains=_four_digits(gains[name]),
        )
    return inputs


def _gains(layer: nn.Module, peaks: Tensor) -> Tensor:
    """Return gains that even out channels, since one loud channel would coarsen all the rest.

    A depthwise layer rounds each channel's weights apart, so it evens its inputs out for free. Any
    other shares the unevenness between inputs and weights, as in Xiao et al.'s SmoothQuant.
    """
    assert isinstance(layer, nn.Conv2d)
    gains = 1 / _floored(peaks)
    if layer.groups == 1:
        weights = layer.weight.abs().amax(dim=(2, 3))
        shares = weights / weights.amax(dim=1, keepdim=True).clamp(min=1e-9)
        gains = (gains * _floored(shares.amax(dim=0))).sqrt()
    return gains / gains.median()


def _floored(sizes: Tensor) -> Tensor:
    """Raise small magnitudes: a channel that is quiet on these frames may not be on others."""
    return sizes.clamp(min=float(sizes.median()) / 4 + 1e-6)


def _four_digits(values: Tensor) -> tuple[float, ...]:
    return tuple(float(f"{value:.4g}") for value in values.tolist())


def _observe_inputs[Summary](
    network: Network, images: Sequence[Image], describe: Callable[[str, Tensor], Summary]
) -> dict[str, list[Summary]]:
    """Describe each convolution's input on each image, given its name and places x channels."""
    seen: dict[str, list[Summary]] = defaultdict(list)

    def record(name: str, _layer: nn.Module, inputs: tuple[Tensor]) -> None:
        seen[name].append(describe(name, inputs[0].permute(0, 2, 3, 1).flatten(0, 2)))

    with ExitStack() as hooks:
        for name, layer in network.named_modules():
            if type(layer) is nn.Conv2d:
                hooks.enter_context(layer.register_forward_pre_hook(partial(record, name)))
        for image in images:
            network(torch.from_numpy(image)[None].permute(0, 3, 1, 2).float())
    return seen
