"""An object detector that estimates its own uncertainty.

`Detector` is loaded on first use, so importing `udet_ros.msg` does not import torch.
"""

from pkgutil import extend_path
from typing import TYPE_CHECKING

from udet_ros.structures.detections import Detections, Result
from udet_ros.utils.errors import UdetError

if TYPE_CHECKING:
    from udet_ros.detector import Detector

__all__ = ["Detections", "Detector", "Result", "UdetError"]
__version__ = "0.3.0"
# Run from a checkout, the generated `udet_ros.msg` lies in another folder of the same name.
__path__ = extend_path(__path__, __name__)


def __getattr__(name: str) -> "type[Detector]":
    if name == "Detector":
        from udet_ros.detector import Detector

        return Detector
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
