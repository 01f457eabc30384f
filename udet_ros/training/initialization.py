"""A run's first weights: ImageNet's or a trained model's, pruned to the recipe's channels."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from udet_ros.models.ssd.architecture import Architecture
from udet_ros.models.ssd.channels import Chain
from udet_ros.models.ssd.file import Model
from udet_ros.models.ssd.network import Network, as_torch
from udet_ros.training.mosaics import Mosaics, collate
from udet_ros.training.recipe import Recipe
from udet_ros.utils.errors import UdetError

_PRUNING_MOSAICS = 24
_FREE_TO_CHANGE = (
    "classes",
    "channels",
    "magnification",
    "maps",
    "anchors",
    "tower_kernels",
    "coarse_pass",
)
"""The fields of `Architecture` in which a fine-tuned model may differ from its start."""
_RIDGE = 1e-4
"""Of the mean variance. It keeps dead and repeated channels from making the fit singular."""


def first_network(recipe: Recipe, mosaics: Mosaics, start: Model | None) -> Network:
    """Return the network of step 0."""
    torch.manual_seed(recipe.seed)
    architecture = recipe.architecture
    network = Network(architecture)  # Refuses wrong `channels` before anything is downloaded.
    if not (start or recipe.pretrained):
        return network
    channels = start.header.architecture.channels if start else {}
    if wider := [n for n, count in channels.items() if architecture.channels.get(n, 1e9) > count]:
        raise UdetError(f"fine-tuning cannot add channels to {', '.join(wider)}")
    network = Network(architecture.model_copy(update={"channels": channels}), pretrained=not start)
    if start:
        transfer(start, network)
    if channels != architecture.channels:
        batch = collate([mosaics[index] for index in range(_PRUNING_MOSAICS)])
        prune(network, architecture, batch.pixels())
    return network


def transfer(model: Model, network: Network) -> None:
    """Copy a model's weights into a network. Classes of the same name keep their outputs.

    A layer that is new or has another shape stays as it is, and so do the heads of other anchors.
    """
    old, new = model.header.architecture, network.architecture
    if changed := [
        name for name, value in new if name not in _FREE_TO_CHANGE and value != getattr(old, name)
    ]:
        raise UdetError(f"fine-tuning cannot change the architecture's {', '.join(changed)}")
    known = {name.lower(): number for number, name in enumerate(old.classes)}
    logits = [known.get(name.lower(), -1) for name in new.classes] + [len(old.classes)]
    # The outputs are logits, perhaps their variances, and then the box's; -1 marks a new class.
    blocks, width = 1 + new.variances, len(old.classes) + 1
    sources = [row + block * width if row >= 0 else -1 for block in range(blocks) for row in logits]
    rows = torch.tensor(sources + [blocks * width + edge for edge in range(4 * blocks)])

    trained = as_torch(model.weights)
    for name, tensor in network.state_dict().items():
        if name.startswith("heads."):
            if new.anchors == old.anchors:
                head = tensor.view(len(rows), -1)
                head[rows >= 0] = trained[name].reshape(-1, head.shape[1])[rows[rows >= 0]]
        elif name in trained and trained[name].shape == tensor.shape:
            tensor.copy_(trained[name])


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
