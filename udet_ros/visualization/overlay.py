"""The overlay: boxes with their uncertainty bands, over the heatmap."""

import cv2
import numpy as np

from udet_ros.structures.boxes import OUTWARD
from udet_ros.structures.detections import Result
from udet_ros.structures.gaussians import INTERVAL_90
from udet_ros.utils.arrays import Floats, Image
from udet_ros.visualization.style import BLACK, WHITE, Colour, class_colour, draw_text

FULL_SCALE = 0.01
"""The class variance at the top of the colour scale. It is the same in every frame."""

_MAX_OPACITY = 0.6
_BAND_OPACITY = 0.25
_ALARM = (40, 40, 220)

# Look-up tables over 256 levels of heat: blended = image * transmission / 255 + tint.
_OPACITIES = _MAX_OPACITY * np.minimum(np.linspace(0, 1.5, 256), 1)[:, None, None]
_COLOURS = cv2.applyColorMap(np.linspace([60], [255], 256).astype(np.uint8), cv2.COLORMAP_INFERNO)
_TINTS = (_COLOURS * _OPACITIES).astype(np.uint8)
_TRANSMISSIONS = np.repeat(255 * (1 - _OPACITIES), 3, axis=2).astype(np.uint8)


def draw_overlay(image: Image, result: Result) -> Image:
    """Return a new H x W x 3 BGR picture. A band spans each edge's 90% interval."""
    picture = image.copy() if result.heatmap is None else _tinted(image, result.heatmap)
    scale = max(image.shape[0] / 540, 1)
    found = result.detections
    margins = INTERVAL_90 * found.edge_deviations * OUTWARD
    rows = zip(result.labels, found.scores, found.class_ids, found.boxes, margins, strict=True)
    for label, score, class_id, box, margin in reversed(list(rows)):
        colour = class_colour(class_id)
        outer, inner = box + margin, box - margin
        # Weak detections have the widest bands, which at full strength would hide the image.
        _draw_band(picture, outer, inner, colour, _BAND_OPACITY * float(score))
        left, top, right, bottom = np.rint(box).astype(int).tolist()
        cv2.rectangle(picture, (left, top), (right, bottom), colour, round(scale))
        draw_text(
            picture, f"{label} {score:.2f}", (left, max(round(outer[1]), 0)), scale, BLACK, colour
        )
    _draw_legend(picture, scale)
    if result.state != "ok" or not result.calibrated:
        warning = result.state.upper() + ("" if result.calibrated else ", NOT CALIBRATED")
        draw_text(picture, warning, (image.shape[1], 0), 1.6 * scale, WHITE, _ALARM)
    return picture


def _draw_band(
    picture: Image, outer: Floats, inner: Floats, colour: Colour, opacity: float
) -> None:
    """Shade what lies inside the outer box and outside the inner one."""
    left, top, right, bottom = np.rint(outer).clip(0).astype(int)
    region = picture[top:bottom, left:right]
    if region.size:
        x0, y0, x1, y1 = np.rint(inner - (left, top, left, top)).clip(0).astype(int)
        interior = region[y0:y1, x0:x1].copy()
        dimmed = cv2.convertScaleAbs(region, alpha=1 - opacity)
        region[:] = cv2.add(dimmed, np.array([*colour, 0]) * opacity)
        region[y0:y1, x0:x1] = interior


def _tinted(image: Image, heatmap: Floats) -> Image:
    """Blend in the heatmap. Colour follows the standard deviation, so small variances show."""
    levels = cv2.convertScaleAbs(np.sqrt(heatmap / FULL_SCALE), alpha=255)
    tint, transmission = (
        cv2.resize(cv2.applyColorMap(levels, table), image.shape[1::-1])
        for table in (_TINTS, _TRANSMISSIONS)
    )
    return cv2.add(cv2.multiply(image, transmission, scale=1 / 255), tint)


def _draw_legend(picture: Image, scale: float) -> None:
    width, line = round(220 * scale), round(15 * scale)
    legend = np.zeros((3 * line, width, 3), np.uint8)
    draw_text(legend, "class variance; bands: 90% of edges", (0, line), 0.9 * scale, WHITE, BLACK)
    ramp = np.tile(np.linspace(0, 1, width, dtype=np.float32) ** 2 * FULL_SCALE, (line, 1))
    legend[line : 2 * line] = _tinted(np.full((line, width, 3), 90, np.uint8), ramp)
    for share, left in ((0, 0), (0.5, width // 2 - line), (1, width)):
        draw_text(legend, f"{share**2 * FULL_SCALE:g}", (left, 3 * line), 0.9 * scale, WHITE, BLACK)
    corner = picture[: 3 * line, :width]
    corner[:] = legend[: corner.shape[0], : corner.shape[1]]
