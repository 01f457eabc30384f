"""The detector's settings. Python, the command line and the node all take them from here."""

from typing import Literal

from pydantic import Field

from udet_ros.schema import Schema

DEVICE_PATTERN = r"^(auto|cpu|cuda|cuda:(0|[1-9]\d?))$"
MODEL_CUT = -1.0


class Settings(Schema):
    """How a model is run."""

    device: str = Field(
        "auto",
        pattern=DEVICE_PATTERN,
        description="auto (the GPU if there is one), cpu, cuda or cuda:N.",
    )
    backend: Literal["auto", "openvino", "torch"] = Field(
        "auto",
        description="auto (the fastest for the device), openvino, or torch (the eager float32 "
        "reference).",
    )
    precision: Literal["auto", "float32"] = Field(
        "auto",
        description="auto (float16 on a GPU, and int8 on OpenVINO if calibration allowed it) or "
        "float32.",
    )
    method: Literal["auto", "attenuation", "redundancy", "fused"] = Field(
        "auto",
        description="The source of uncertainty: attenuation, redundancy or fused. auto is fused, "
        "or redundancy for a model without variance outputs.",
    )
    min_score: float = Field(
        MODEL_CUT,
        ge=MODEL_CUT,
        le=1,
        description="Drop detections that score less. A negative value takes the cut that "
        "calibration stored in the model.",
    )
    max_class_variance: float = Field(
        0.25,
        gt=0,
        le=0.25,
        description="The paper's cut-off: drop detections whose class probability has a larger "
        "variance. 0.25 keeps all.",
    )
    pixel_budget: int = Field(
        384 * 1248,
        ge=128 * 128,
        le=3840 * 2160,
        description="The image is scaled to about this many pixels, keeping its aspect ratio.",
    )
