"""The detector's and a camera's settings. Every interface takes them from here."""

from typing import Literal

from pydantic import Field, field_validator

from udet_ros.utils.schema import Schema

DEVICE_PATTERN = r"^(auto|cpu|cuda|cuda:(0|[1-9]\d?))$"
MODEL_CUT = -1.0
TUNABLE = ("method", "min_score", "max_class_variance", "confidence")
"""The fields of `Settings` that can change without compiling again."""


class Settings(Schema):
    """How a model is run."""

    device: str = Field(
        default="auto",
        pattern=DEVICE_PATTERN,
        description="auto (the GPU if there is one), cpu, cuda or cuda:N.",
    )
    backend: Literal["auto", "openvino", "onnxruntime", "torch"] = Field(
        default="auto",
        description="auto (the fastest for the device), openvino, onnxruntime, or torch (the eager "
        "float32 reference).",
    )
    precision: Literal["auto", "float32"] = Field(
        default="auto",
        description="auto (float16 on a GPU, and int8 on OpenVINO if calibration allowed it) or "
        "float32.",
    )
    method: Literal["auto", "attenuation", "redundancy", "fused", "size_and_score"] = Field(
        default="auto",
        description="The source of uncertainty: attenuation, redundancy, fused or size_and_score. "
        "auto is fused; or redundancy without variance outputs; or size_and_score with one box an "
        "object.",
    )
    min_score: float = Field(
        default=MODEL_CUT,
        ge=MODEL_CUT,
        le=1,
        description="Drop detections that score less. A negative value takes the cut that "
        "calibration stored in the model.",
    )
    max_class_variance: float = Field(
        default=0.25,
        gt=0,
        le=0.25,
        description="The paper's cut-off: drop detections whose class probability has a larger "
        "variance. 0.25 keeps all.",
    )
    confidence: float = Field(
        default=0.99,
        ge=0.5,
        le=0.9999,
        description="The probability that an outer box holds the whole of its object.",
    )
    pixel_budget: int = Field(
        default=384 * 1248,
        ge=128 * 128,
        le=3840 * 2160,
        description="The image is scaled to about this many pixels, keeping its aspect ratio. "
        "The large model takes 1.8 times as many.",
    )


class CameraSettings(Schema):
    """What is particular to one camera."""

    mask: str = Field(
        default="",
        description="Drop detections that lie mostly in these polygons. Corners are x,y in "
        "shares of the image's width and height, and `;` separates polygons. A bonnet: "
        "`0,0.85 1,0.85 1,1 0,1`.",
    )
    camera_height: float = Field(
        default=0,
        ge=0,
        le=50,
        description="Of the lens above the ground, in metres. With 0, it comes from "
        "the fixed transform to base_footprint, if there is one.",
    )
    camera_pitch: float = Field(
        default=0,
        ge=-1,
        le=1,
        description="How far the camera looks below the horizon, in radians. With 0, the tilt "
        "comes from that transform too.",
    )
    optics: Literal["auto", "raw", "rectified"] = Field(
        default="auto",
        description="Whether images are raw (K and D apply) or rectified (P applies). auto is "
        "rectified if the topic's name has `rect` in it or the "
        "CameraInfo is kitti2bag's.",
    )
    fixed_frame: str = Field(
        default="",
        description="The TF frame of tracks and keep_out. Empty for odom, map or world, whichever "
        "the camera is below.",
    )

    @field_validator("mask")
    @classmethod
    def _is_polygons(cls, text: str) -> str:
        parse_polygons(text)
        return text


def parse_polygons(text: str) -> list[list[tuple[float, float]]]:
    """Read `CameraSettings.mask`."""
    polygons = []
    for part in filter(str.strip, text.split(";")):
        numbers = [float(number) for number in part.replace(",", " ").split()]
        if len(numbers) < 6 or len(numbers) % 2 or not all(0 <= value <= 1 for value in numbers):
            raise ValueError("a polygon needs three or more x,y corners, each from 0 to 1")
        polygons.append(list(zip(numbers[::2], numbers[1::2], strict=True)))
    return polygons
