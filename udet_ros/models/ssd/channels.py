"""Removing channels from the middle of a chain of layers."""

from typing import NamedTuple

from torch import Tensor, nn

from udet_ros.utils.errors import UdetError


class Chain(NamedTuple):
    """A convolution whose outputs reach only one other that mixes channels."""

    writers: list[nn.Conv2d | nn.BatchNorm2d]
    """That convolution, then the norms and depthwise layers that treat each channel alone."""
    reader: nn.Conv2d
    reader_norm: nn.BatchNorm2d

    @classmethod
    def starting_at(cls, network: nn.Module, name: str) -> "Chain":
        """Follow the named convolution's outputs, taking layers to run in their listed order."""
        layers: list[nn.Conv2d | nn.BatchNorm2d] = []
        for key, layer in network.named_modules():
            if (layers or key == name) and isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
                match layers:
                    case [nn.Conv2d(groups=1), *_, nn.Conv2d(groups=1) as reader] if isinstance(
                        layer, nn.BatchNorm2d
                    ):
                        return cls(layers[:-1], reader, layer)
                layers.append(layer)
        raise UdetError(f"channels: {name} is not a convolution inside a block")

    def keep(self, channels: Tensor) -> None:
        """Drop all but the channels with these indices, in place."""
        for layer in self.writers:
            for name, tensor in layer.state_dict().items():
                if tensor.ndim:
                    getattr(layer, name).data = tensor[channels]
            if isinstance(layer, nn.BatchNorm2d):
                layer.num_features = len(channels)
            else:
                layer.out_channels = len(channels)
                if layer.groups > 1:
                    layer.in_channels = layer.groups = len(channels)
        self.reader.weight.data = self.reader.weight.data[:, channels]
        self.reader.in_channels = len(channels)
