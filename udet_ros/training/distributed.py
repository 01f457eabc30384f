"""One process's place in a training run, which `torchrun` may spread over several."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import distributed

from udet_ros.backends.devices import choose_device
from udet_ros.utils.errors import UdetError

_log = logging.getLogger(__name__)


class DistributedContext(NamedTuple):
    """A process. Each takes an equal share of every batch."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the one process that writes files."""
        return self.rank == 0

    def check_same_step(self, step: int) -> None:
        """Raise unless every process resumes at the same step."""
        if self.size > 1:
            steps = torch.tensor([step, -step], device=self.device)
            distributed.all_reduce(steps, distributed.ReduceOp.MAX)
            if steps.sum():
                raise UdetError("the machines have different checkpoints; copy the first's to all")


@contextmanager
def join_processes(device_name: str) -> Iterator[DistributedContext]:
    """Join the other processes, if `torchrun` started this one."""
    name, warning = choose_device(device_name)
    if warning:
        _log.warning(warning)
    device = torch.device(name)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield DistributedContext(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
