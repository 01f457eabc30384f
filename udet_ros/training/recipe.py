"""The settings of a training run."""

from typing import Literal, Self

from pydantic import Field, model_validator

from udet_ros.models.ssd.architecture import Architecture
from udet_ros.utils.schema import Schema

BoxLoss = Literal["smooth_l1", "eq1", "eq2", "laplace_nll", "laplace_kl", "laplace_kl_heuristic"]


class Recipe(Schema):
    """With the frames, this determines the trained weights."""

    architecture: Architecture = Architecture()
    pretrained: bool = Field(default=True, description="Start from timm's ImageNet weights.")
    frozen: tuple[str, ...] = Field(
        default=("conv_stem", "bn1", "blocks.0"),
        description="Backbone modules that do not learn. The default, everything up to "
        "stride 4, saves a quarter of each step.",
    )
    steps: int = Field(default=12_000, ge=1, description="Optimiser steps.")
    batch_size: int = Field(default=8, ge=2, description="Mosaics in a step.")
    crop_height: int = Field(
        default=288, ge=128, multiple_of=32, description="Of a mosaic, in pixels."
    )
    crop_width: int = Field(
        default=448, ge=128, multiple_of=32, description="Of a mosaic, in pixels."
    )
    pasted: float = Field(
        default=2,
        ge=0,
        le=50,
        description="Mean people, and pieces of clutter, pasted on a mosaic.",
    )
    close_ups: float = Field(
        default=0.07,
        ge=0,
        le=1,
        description="The share of mosaics made of small views, most of which one near object "
        "fills. They teach architecture.coarse_pass.",
    )
    blocked: float = Field(
        default=0.12,
        ge=0,
        le=1,
        description="The share of mosaics with dirt or glare on them. It needs architecture.maps.",
    )
    inverted: float = Field(
        default=0.03,
        ge=0,
        le=1,
        description="The share of tiles that are not upright. It needs architecture.maps.",
    )
    drop_path: float = Field(
        default=0.1, ge=0, lt=1, description="How often a mosaic skips a residual block."
    )
    box_loss: BoxLoss = Field(
        default="laplace_kl_heuristic", description="The loss on each box edge."
    )
    overlap_weight: float = Field(default=5.0, ge=0, description="Of the GIoU loss added to it.")
    logit_samples: int = Field(default=100, ge=1, description="Draws in the sampled class loss.")
    class_votes: float = Field(
        default=3,
        ge=1,
        description="How many votes a target counts as in that loss. The paper has 1.",
    )
    matching: Literal["task_aligned", "ssd"] = Field(
        default="task_aligned", description="How objects choose anchors. ssd mines hard negatives."
    )
    optimiser: Literal["muon", "rmsprop"] = Field(
        default="muon",
        description="muon has a rate that falls linearly to 0. rmsprop has the paper's, which "
        "falls by 5% after each tenth of the run.",
    )
    learning_rate: float = Field(default=2e-3, gt=0, description="At the top of the schedule.")
    backbone_rate: float = Field(
        default=0.5, gt=0, description="The backbone's share of that rate, with muon."
    )
    weight_decay: float = Field(default=0.05, ge=0, description="Of muon, on convolution weights.")
    gradient_clip: float = Field(
        default=10.0, gt=0, description="The largest norm of a step's gradient."
    )
    seed: int = Field(default=0, ge=0, description="Of the initial weights and the mosaics.")

    @model_validator(mode="after")
    def _loss_fits_outputs(self) -> Self:
        needed = self.box_loss != "smooth_l1"
        if self.architecture.variances != needed:
            raise ValueError(
                f"the box_loss {self.box_loss} needs architecture.variances: {str(needed).lower()}"
            )
        return self
