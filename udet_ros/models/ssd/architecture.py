"""The settings that fix a network's layers and anchors."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from udet_ros.utils.schema import Schema

STRIDES = (8, 16, 32)
"""Input pixels per cell at each pyramid level. Input sides are multiples of the last."""

COARSE_REDUCTION = 6
"""The coarse pass sees the input this many times smaller."""

GREY = 114
"""ImageNet's mean grey level, which the network takes as zero. It pads inputs."""

KITTI_CLASSES = ("Car", "Van", "Truck", "Pedestrian", "Cyclist", "Tram")

_Shapes = tuple[tuple[PositiveFloat, PositiveFloat], ...]
_Kernels = tuple[Literal[1, 3], ...]


class Architecture(Schema):
    """Everything needed to rebuild a network before its weights are loaded."""

    classes: tuple[str, ...] = Field(default=KITTI_CLASSES, min_length=1)
    backbone: str = Field(
        default="mobilenetv4_conv_small.e2400_r224_in1k",
        # No colon: timm would read `hf-hub:NAME` from the network.
        pattern=r"^[\w.]+$",
        description="A timm model name.",
    )
    skipped: tuple[str, ...] = Field(
        default=("blocks.4",),
        description="Backbone modules to leave out. The default is the 960-channel widening "
        "layer, which serves only ImageNet's classifier.",
    )
    width: int = Field(
        default=64, ge=8, le=512, description="Channels of the pyramid and the heads."
    )
    variances: bool = Field(default=True, description="Give each logit and edge a variance output.")
    anchors: tuple[_Shapes, _Shapes, _Shapes] = Field(
        default=(((20, 48), (48, 32)), ((44, 104), (104, 64)), ((96, 200), (240, 144))),
        description="Width and height of each anchor at each level, in input pixels.",
    )
    channels: dict[str, PositiveInt] = Field(
        default={},
        description="The most output channels of convolutions inside blocks, by module name.",
    )
    lifts_shadows: bool = Field(
        default=False, description="Take the square root of grey levels, to see into shade."
    )
    magnification: float = Field(
        default=1, ge=0.5, le=2, description="How much larger than in KITTI it sees objects."
    )
    tower_kernels: tuple[_Kernels, _Kernels, _Kernels] = Field(
        default=((3, 1), (3, 3), (3, 3)),
        description="The kernel size of each convolution before each level's head.",
    )
    maps: bool = Field(
        default=False,
        description="Also predict where road users are, and where the view is blocked or inverted.",
    )
    coarse_pass: bool = Field(
        default=False,
        description="Also run on a small copy of the input, to find objects that fill the view.",
    )
