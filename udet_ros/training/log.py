"""Losses for TensorBoard."""

from pathlib import Path

from torch.utils.tensorboard import SummaryWriter


class TrainingLog:
    """Writes to `FOLDER/tensorboard`, if `enabled`."""

    def __init__(self, folder: Path, enabled: bool) -> None:
        self._folder = folder / "tensorboard" if enabled else None
        self._writer: SummaryWriter | None = None

    def add(self, step: int, losses: dict[str, float]) -> None:
        """Log a step. A resumed run hides the steps that it repeats."""
        if self._folder:
            self._writer = self._writer or SummaryWriter(self._folder, purge_step=step)
            for name, loss in losses.items():
                self._writer.add_scalar(f"loss/{name}", loss, step)

    def __enter__(self) -> "TrainingLog":
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer:
            self._writer.close()
