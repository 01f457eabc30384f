"""Everything that a training run carries from step to step, and its checkpoint file."""

import copy
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from timm.layers.drop import DropPath
from torch import Tensor

from udet_ros.models.ssd.file import BUNDLED, Model
from udet_ros.models.ssd.network import Network, as_numpy, as_torch
from udet_ros.training.optimizers import make_optimisers
from udet_ros.training.recipe import Recipe
from udet_ros.utils.errors import UdetError
from udet_ros.utils.schema import Schema
from udet_ros.utils.tensor_files import VERSION_KEY, Tensors, read_tensors, write_tensors

CHECKPOINT_VERSION = 3
_AVERAGE_DECAY = 0.999
_EARLIER_BUNDLED = {
    "5228362704d96a54787426387b2a826792751c0457214f2fb0af811ab80b6adc": "default",
    "e7ff9c791654aea2d3e98abd55c61c2896931ab63ce5b96fc6e7352974b3a967": "default",
    "5e80e60310ed471688fcad7a42ad8cf02ea974091460a5a568227a08b60bf296": "large",
}
"""By digest, the bundled models of the releases that wrote formats 1 and 2."""


class Origin(Schema):
    """What a run learns from, besides its recipe. A checkpoint's header holds both."""

    frames: str
    """A digest of the frames' names."""
    start: str | None = None
    """The model that is fine-tuned: its digest, or a bundled model's name, since an upgrade may
    replace that model while the run is unfinished."""
    start_digest: str | None = None

    @classmethod
    def of(cls, frame_names: Sequence[str], start: Model | None) -> Self:
        """Describe a new run."""
        if start is None:
            return cls(frames=_digest(frame_names))
        bundled = {Model.load(path).digest: name for name, path in BUNDLED.items()}
        name = bundled.get(start.digest, start.digest)
        return cls(frames=_digest(frame_names), start=name, start_digest=start.digest)


def read_checkpoint(path: Path) -> tuple[dict[str, Any], Tensors]:
    """Return a checkpoint's header as it is stored, and its tensors."""
    return read_tensors(path, "checkpoint", CHECKPOINT_VERSION)


def _stored_origin(header: dict[str, Any], frame_names: Sequence[str], given: Origin) -> Origin:
    """Read a header's `Origin`, migrating earlier formats."""
    if header[VERSION_KEY] >= 3:
        return Origin.checked(header["origin"], "the checkpoint")
    # Formats 1 and 2 have one digest of the names and the start together, so try each start.
    starts = _EARLIER_BUNDLED | {given.start_digest: given.start}
    for digest, name in starts.items():
        if digest and header["frames"] == _digest([*frame_names, digest]):
            return Origin(frames=given.frames, start=name, start_digest=digest)
    return Origin(frames=header["frames"])


def _digest(names: Sequence[str]) -> str:
    return hashlib.sha256(" ".join(names).encode()).hexdigest()


class TrainingState:
    """A network in training, its exponential moving average (EMA), and its optimisers."""

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        frame_names: Sequence[str],
        start: Model | None,
        device: torch.device,
        checkpoint: Path,
    ) -> None:
        """Start a run from `network`, or resume the one in `checkpoint` if it exists."""
        self._recipe, self._checkpoint = recipe, checkpoint
        self.origin = Origin.of(frame_names, start)
        for block in list(network.backbone.modules()):
            if hasattr(block, "drop_path"):
                block.drop_path = DropPath(recipe.drop_path)
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for name in recipe.frozen:
            try:
                network.backbone.get_submodule(name).eval().requires_grad_(False)
            except AttributeError as error:
                raise UdetError(f"frozen: the backbone has no module {name}") from error
        self.ema = copy.deepcopy(network).eval().requires_grad_(False)
        self.optimisers = make_optimisers(network, recipe)
        self.gradient_norms: list[float] = []
        """Of each finished step, before clipping."""
        if checkpoint.exists():
            self._restore(frame_names)
        self._averaged, self._current = (
            [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
            for module in (self.ema, network)
        )

    @property
    def step(self) -> int:
        """The number of finished steps."""
        return len(self.gradient_norms)

    def finish_step(self, gradient_norm: float) -> None:
        """Count a step, and move the EMA toward the network. Early on its memory is shorter."""
        self.gradient_norms.append(gradient_norm)
        decay = min(_AVERAGE_DECAY, self.step / (self.step + 20))
        torch._foreach_lerp_(self._averaged, self._current, 1 - decay)

    def save(self) -> None:
        """Replace the checkpoint."""
        groups = {"network": self.network.state_dict(), "average": self.ema.state_dict()}
        for number, optimiser in enumerate(self.optimisers):
            groups[f"optimiser{number}"] = {
                f"{weight}.{name}": value
                for weight, values in optimiser.state_dict()["state"].items()
                for name, value in values.items()
            }
        groups["history"] = {"gradient_norms": torch.tensor(self.gradient_norms)}
        tensors = {f"{group}/{k}": v for group, part in groups.items() for k, v in part.items()}
        header = {
            "recipe": self._recipe.model_dump(mode="json"),
            "origin": self.origin.model_dump(),
        }
        write_tensors(self._checkpoint, "checkpoint", CHECKPOINT_VERSION, header, as_numpy(tensors))

    def _restore(self, frame_names: Sequence[str]) -> None:
        path = self._checkpoint
        header, tensors = read_checkpoint(path)
        stored = Recipe.checked(header["recipe"], path)
        # A field that is newer than the checkpoint cannot contradict it.
        changes = [n for n in header["recipe"] if getattr(self._recipe, n) != getattr(stored, n)]
        origin = _stored_origin(header, frame_names, self.origin)
        if (origin.frames, origin.start) != (self.origin.frames, self.origin.start):
            changes.append("frames or starting model")
        if changes:
            raise UdetError(
                f"{path} is from a run with other {', '.join(changes)}; "
                "repeat that run's command to resume it, or choose another folder"
            )
        self.origin = origin
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in as_torch(tensors).items():
            group, name = key.split("/")
            groups[group][name] = tensor
        self.network.load_state_dict(groups["network"])
        self.ema.load_state_dict(groups["average"])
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
