"""Mixed precision, where the device has it and it is quicker."""

from functools import partial

import torch
from torch import Tensor, nn


def has_bfloat16(device: torch.device) -> bool:
    """Tell whether the device computes in bfloat16 without emulating it."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def exempt_slow_layers(network: nn.Module) -> None:
    """Keep convolutions that lack a fast bfloat16 kernel on the CPU out of autocast.

    The gradient of a strided depthwise layer takes 50 times as long in bfloat16.
    """
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            unusual = layer.stride != (1, 1) or layer.kernel_size != (3, 3)
            if layer.in_channels == 3 or (layer.groups > 1 and unusual):
                layer.forward = partial(_in_float32, layer)  # type: ignore[method-assign]


def _in_float32(layer: nn.Conv2d, features: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        output = nn.Conv2d.forward(layer, features.float())
    return output.bfloat16() if torch.is_autocast_enabled("cpu") else output
