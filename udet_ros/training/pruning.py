"""Starting a narrow network from a wider one, keeping as much of its function as a fit can."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from udet_ros.models.ssd.architecture import Architecture
from udet_ros.models.ssd.channels import Chain
from udet_ros.models.ssd.network import Network

_RIDGE = 1e-4
"""Of the mean variance. It keeps dead and repeated channels from making the fit singular."""


@torch.no_grad()
def prune(network: Network, architecture: Architecture, images: Tensor) -> None:
    """Narrow a network to `architecture.channels`, judging on N x 3 x H x W BGR grey levels."""
    network.eval()
    for name, count in architecture.channels.items():
        chain = Chain.starting_at(network, name)
        reader, norm = chain.reader, chain.reader_norm
        if count < reader.in_channels:
            patches = _patches(network, reader, images)
            assert norm.running_mean is not None
            assert norm.running_var is not None
            gains = (norm.weight.abs() / (norm.running_var + norm.eps).sqrt()).double()
            before = reader.weight.flatten(2).double()
            after, kept = _eliminate(before, patches.T.cov().double(), gains, count)
            norm.running_mean += (after - before).flatten(1).float() @ patches.mean(dim=0)
            reader.weight.copy_(after.reshape(reader.weight.shape))
            chain.keep(kept)
    network.architecture = architecture
    network.train()


def _patches(network: Network, layer: nn.Conv2d, images: Tensor) -> Tensor:
    """Return what a layer's kernel sees: a row for each place, a column for each weight."""
    seen: list[Tensor] = []
    with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        network(images)
    return functional.unfold(seen[0], layer.kernel_size, stride=layer.stride).mT.flatten(0, 1)


def _eliminate(
    weights: Tensor, covariance: Tensor, gains: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Drop input channels one by one, each time the one that the rest replace best.

    This is Hassibi and Stork's optimal brain surgeon, on a channel's T taps together.

    Args:
        weights: O x C x T.
        covariance: CT x CT, of the inputs.
        gains: O: how much an error in each output matters.
        count: The channels to keep.

    Returns:
        The refitted O x C x T weights, and the indices of the channels kept.
    """
    _, channels, taps = weights.shape
    ridge = (_RIDGE * covariance.diag().mean() + 1e-12) * torch.eye(len(covariance))
    inverse = (covariance + ridge).inverse().reshape(channels, taps, channels, taps)
    kept = torch.arange(channels)
    while len(kept) > count:
        unexplained, scaled = (
            inverse[kept, :, kept].inverse(),
            weights[:, kept] * gains[:, None, None],
        )
        best = torch.einsum("oct,ctu,ocu->c", scaled, unexplained, scaled).argmin()
        channel = kept[best]
        shares = torch.tensordot(unexplained[best], inverse[channel], 1)
        weights = weights - torch.tensordot(weights[:, channel], shares, 1)
        inverse = inverse - torch.tensordot(inverse[:, :, channel], shares, 1)
        kept = kept[kept != channel]
    return weights, kept
