"""One batch's forward and backward pass, as fast as the device allows."""

from functools import partial
from typing import override

import torch
from torch import Tensor, nn

from udet_ros.models.ssd.anchors import make_anchors
from udet_ros.training.losses import detection_losses
from udet_ros.training.mosaics import Batch
from udet_ros.training.recipe import Recipe

_WARM_UP_RUNS = 3


class Gradients:
    """Leaves a batch's gradients in the network, in mixed precision where that is quicker."""

    def __init__(self, network: nn.Module, recipe: Recipe, device: torch.device) -> None:
        self._network, self._recipe, self._device = network, recipe, device
        anchors = make_anchors(recipe.architecture, recipe.crop_height, recipe.crop_width)
        self._anchors = anchors.to(device)
        self._mixed = has_bfloat16(device)
        if device.type == "cpu":
            _exempt_slow_layers(network)

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss terms by name."""
        batch = Batch(*(part.to(self._device, non_blocking=True) for part in batch))
        self._network.zero_grad()
        with torch.autocast(self._device.type, torch.bfloat16, self._mixed, cache_enabled=False):
            predictions = self._network(batch.pixels())
        losses = detection_losses(predictions, self._anchors, batch, self._recipe)
        torch.stack(list(losses.values())).sum().backward()
        return {name: loss.detach() for name, loss in losses.items()}


class GraphedGradients(Gradients):
    """The same as one CUDA graph. A network this small otherwise waits on kernel launches."""

    _graph: torch.cuda.CUDAGraph | None = None

    @override
    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        with torch.cuda.device(self._device):
            self._graph = self._graph or self._capture(batch)
            for fixed, part in zip(self._inputs, batch, strict=True):
                fixed.copy_(part, non_blocking=True)
            self._graph.replay()
        return self._losses

    def _capture(self, batch: Batch) -> torch.cuda.CUDAGraph:
        self._inputs = Batch(*(part.to(self._device) for part in batch))
        statistics = [buffer.clone() for buffer in self._network.buffers()]
        # Libraries set themselves up on first use, which a capture must not see.
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream), torch.random.fork_rng([self._device]):
            for _ in range(_WARM_UP_RUNS):
                super().__call__(self._inputs)
        torch.cuda.current_stream().wait_stream(stream)
        for buffer, before in zip(self._network.buffers(), statistics, strict=True):
            buffer.copy_(before)
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            self._losses = super().__call__(self._inputs)
        return graph


def has_bfloat16(device: torch.device) -> bool:
    """Tell whether this device computes in bfloat16 without emulating it."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu._is_avx512_bf16_supported())


def _exempt_slow_layers(network: nn.Module) -> None:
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
