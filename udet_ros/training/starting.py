"""A run's first weights: ImageNet's, or those of a trained model whose classes may differ."""

import torch

from udet_ros.models.ssd.file import Model
from udet_ros.models.ssd.network import Network, as_torch
from udet_ros.training.mosaics import Mosaics, stacked
from udet_ros.training.pruning import prune
from udet_ros.training.recipe import Recipe
from udet_ros.utils.errors import UdetError

_PRUNING_MOSAICS = 24


def first_network(recipe: Recipe, mosaics: Mosaics, start: Model | None) -> Network:
    """Return the network of step 0."""
    torch.manual_seed(recipe.seed)
    architecture = recipe.architecture
    if start:
        network = Network(architecture)
        transfer(start, network)
        return network
    if not (recipe.pretrained and architecture.channels):
        return Network(architecture, pretrained=recipe.pretrained)
    Network(architecture)  # Refuses wrong `channels` before anything is downloaded.
    network = Network(architecture.model_copy(update={"channels": {}}), pretrained=True)
    samples = [mosaics[index] for index in range(_PRUNING_MOSAICS)]
    prune(network, architecture, stacked(samples, torch.device("cpu")))
    return network


def transfer(model: Model, network: Network) -> None:
    """Copy a model's weights into a network. Classes of the same name keep their outputs."""
    old, new = model.header.architecture, network.architecture
    if changed := [
        name for name, value in new if name != "classes" and value != getattr(old, name)
    ]:
        raise UdetError(f"fine-tuning cannot change the architecture's {', '.join(changed)}")
    known = {name.lower(): number for number, name in enumerate(old.classes)}
    logits = [known.get(name.lower(), -1) for name in new.classes] + [len(old.classes)]
    # The outputs are logits, perhaps their variances, and then the box's; -1 marks a new class.
    blocks, width = 1 + new.variances, len(old.classes) + 1
    sources = [row + block * width if row >= 0 else -1 for block in range(blocks) for row in logits]
    rows = torch.tensor(sources + [blocks * width + edge for edge in range(4 * blocks)])

    weights, fresh = as_torch(model.weights), network.state_dict()
    for name, tensor in weights.items():
        if name.startswith("heads."):
            head = fresh[name].clone().reshape(len(rows), -1)
            head[rows >= 0] = tensor.reshape(-1, head.shape[1])[rows[rows >= 0]]
            weights[name] = head.reshape(fresh[name].shape)
    network.load_state_dict(weights)
