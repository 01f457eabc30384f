"""The report as one self-contained HTML page."""

import base64
import io
import math
from pathlib import Path
from typing import Any

import cv2
import jinja2
from matplotlib.figure import Figure

from udet_ros.evaluation import gallery, plots
from udet_ros.evaluation.report import Evaluation
from udet_ros.utils.arrays import Image
from udet_ros.utils.files import read_text


def render(report: dict[str, Any], evaluation: Evaluation) -> str:
    """Return the page. Names from the user's data are escaped."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"shown": _shown, "plot": _plot, "picture": _picture}
    return environment.from_string(read_text(Path(__file__).with_name("page.html"))).render(
        report=report,
        curves=plots.curves(evaluation),
        timings=plots.timings(evaluation),
        comparison=gallery.comparison(evaluation),
        false_positives=gallery.false_positives(evaluation),
        surprises=gallery.surprises(evaluation),
    )


def _shown(value: float, style: str) -> str:
    return format(value, style) if math.isfinite(value) else "n/a"


def _plot(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


def _picture(image: Image) -> str:
    packed = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
    return "data:image/jpeg;base64," + base64.b64encode(packed.tobytes()).decode()
