"""The parameters that only the node has."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from udet_ros.utils.schema import Schema

MAX_CAMERAS = 16


class NodeSettings(Schema):
    """With `Settings` and `CameraSettings`, these are the node's parameters."""

    model: str = Field(
        default="",
        description="default (or empty), large, the path of a model file, or that of your own "
        "ONNX detector, its YAML or its calibration.",
    )
    cameras: tuple[Annotated[str, Field(pattern=r"^[A-Za-z]\w*$")], ...] = Field(
        default=(),
        max_length=MAX_CAMERAS,
        description="Names of several cameras, each with its topics and parameters under its "
        "name. Empty for one camera with neither.",
    )
    image_transport: Literal["raw", "compressed"] = Field(
        default="raw", description="raw subscribes to image, and compressed to image/compressed."
    )
    warm_up_sizes: tuple[Annotated[str, Field(pattern=r"^\d+x\d+$")], ...] = Field(
        default=(),
        max_length=MAX_CAMERAS,
        description="Image sizes, such as 1280x720, to compile for before activation. Images of "
        "the same aspect ratio share the compiled network. Any other compiles on its first frame.",
    )
    stale_after: float = Field(
        default=0.7,
        ge=0.05,
        le=60,
        description="Seconds without a new frame until a camera is stale.",
    )
    autostart: bool = Field(
        default=True, description="Configure and activate without being told to."
    )

    @field_validator("cameras", "warm_up_sizes", mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("cameras")
    @classmethod
    def _distinct(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(names)) < len(names):
            raise ValueError("each name may be given once")
        return names
