"""Everything that a training run carries from step to step, and its checkpoint file."""

import copy
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from timm.layers.drop import DropPath
from torch import Tensor

from udet_ros.models.ssd.network import Network, as_numpy, as_torch
from udet_ros.training.optimisers import make_optimisers
from udet_ros.training.recipe import Recipe
from udet_ros.utils.errors import UdetError
from udet_ros.utils.tensor_files import Tensors, read_tensors, write_tensors

CHECKPOINT_VERSION = 2
_AVERAGE_DECAY = 0.999


def read_checkpoint(path: Path) -> tuple[dict[str, Any], Tensors]:
    """Return a checkpoint's header, which has its `recipe` and `frames` digest, and its tensors."""
    return read_tensors(path, "checkpoint", CHECKPOINT_VERSION)


class State:
    """A network in training, its running average and its optimisers."""

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        frames_digest: str,
        device: torch.device,
        checkpoint: Path,
    ) -> None:
        """Start a run from `network`, or resume the one in `checkpoint` if it exists."""
        self._recipe, self._frames_digest, self._checkpoint = recipe, frames_digest, checkpoint
        for block in list(network.backbone.modules()):
            if hasattr(block, "drop_path"):
                block.drop_path = DropPath(recipe.drop_path)
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for name in recipe.frozen:
            try:
                network.backbone.get_submodule(name).eval().requires_grad_(False)
            except AttributeError as error:
                raise UdetError(f"frozen: the backbone has no module {name}") from error
        self.average = copy.deepcopy(network).eval().requires_grad_(False)
        self.optimisers = make_optimisers(network, recipe)
        self.gradient_norms: list[float] = []
        """Of each finished step, before clipping."""
        if checkpoint.exists():
            self._restore()
        self._averaged, self._current = (
            [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
            for module in (self.average, network)
        )

    @property
    def step(self) -> int:
        """The number of finished steps."""
        return len(self.gradient_norms)

    def finish_step(self, gradient_norm: float) -> None:
        """Count a step, and move the average toward the network."""
        self.gradient_norms.append(gradient_norm)
        decay = min(_AVERAGE_DECAY, self.step / (self.step + 20))
        torch._foreach_lerp_(self._averaged, self._current, 1 - decay)

    def save(self) -> None:
        """Replace the checkpoint."""
        groups = {"network": self.network.state_dict(), "average": self.average.state_dict()}
        for number, optimiser in enumerate(self.optimisers):
            groups[f"optimiser{number}"] = {
                f"{weight}.{name}": value
                for weight, values in optimiser.state_dict()["state"].items()
                for name, value in values.items()
            }
        groups["history"] = {"gradient_norms": torch.tensor(self.gradient_norms)}
        tensors = {f"{group}/{k}": v for group, part in groups.items() for k, v in part.items()}
        header = {"recipe": self._recipe.model_dump(mode="json"), "frames": self._frames_digest}
        write_tensors(self._checkpoint, "checkpoint", CHECKPOINT_VERSION, header, as_numpy(tensors))

    def _restore(self) -> None:
        path = self._checkpoint
        header, tensors = read_checkpoint(path)
        stored = Recipe.checked(header["recipe"], path)
        # A field that is newer than the checkpoint cannot contradict it.
        changes = [n for n in header["recipe"] if getattr(self._recipe, n) != getattr(stored, n)]
        changes += ["frames or starting model"] * (header["frames"] != self._frames_digest)
        if changes:
            raise UdetError(
                f"{path} is from a run with other {', '.join(changes)}; "
                "repeat that run's command to resume it, or choose another folder"
            )
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in as_torch(tensors).items():
            group, name = key.split("/")
            groups[group][name] = tensor
        self.network.load_state_dict(groups["network"])
        self.average.load_state_dict(groups["average"])
        self.gradient_norms = groups["history"]["gradient_norms"].tolist()
        for number, optimiser in enumerate(self.optimisers):
            weights = [weight for group in optimiser.param_groups for weight in group["params"]]
            state: dict[int, dict[str, Any]] = defaultdict(dict)
            for key, tensor in groups[f"optimiser{number}"].items():
                index, name = key.split(".")
                # Fused optimisers walk raw memory, so a moment needs its weight's layout.
                laid_out = torch.empty_like(weights[int(index)]) if tensor.ndim else tensor
                state[int(index)][name] = laid_out.copy_(tensor)
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
