"""The overlay: detections with their outer boxes, over the miss map or else the heatmap."""

import cv2
import numpy as np

from udet_ros.structures.boxes import ious
from udet_ros.structures.detections import CONFIDENT_SCORE, Detections, Result
from udet_ros.utils.arrays import Floats, Image
from udet_ros.visualization.style import BLACK, WHITE, Colour, class_colour, draw_text, text_box

FULL_SCALE = 0.01
"""The class variance at the top of the colour scale. It is the same in every frame."""

_MAX_OPACITY = 0.6
_OUTER_OPACITY, _WEAK_OPACITY = 0.13, 0.5
_LABELLED_HEIGHT_PX, _LARGE_PX = 28, 60
"""In a picture 540 pixels high."""
_LONG_NAME = 5
_ALARM = (40, 40, 220)

# Look-up tables over 256 levels of heat: blended = image * transmission / 255 + tint.
_OPACITIES = _MAX_OPACITY * np.linspace(-0.3, 1.7, 256).clip(0, 1)[:, None, None]
_COLOURS = cv2.applyColorMap(np.linspace([100], [230], 256).astype(np.uint8), cv2.COLORMAP_INFERNO)
_TINTS = (_COLOURS * _OPACITIES).astype(np.uint8)
_TRANSMISSIONS = np.repeat(255 * (1 - _OPACITIES), 3, axis=2).astype(np.uint8)


def draw_overlay(image: Image, result: Result) -> Image:
    """Return a new H x W x 3 BGR picture.

    A confident detection has a label, and is shaded out to its outer box. A weak one is only a
    faint outline.
    """
    if result.miss_map is not None:
        picture, legend = _tinted(image, result.miss_map), "chance of a missed road user: 0 to 1"
    elif result.heatmap is not None:
        # Colour follows the standard deviation, so that small variances show.
        picture = _tinted(image, np.sqrt(result.heatmap / FULL_SCALE))
        legend = f"class variance: 0 to {FULL_SCALE:g}"
    else:
        picture, legend = image.copy(), ""
    scale, found = max(image.shape[0] / 540, 1), result.detections
    for box, class_id, score in zip(found.boxes, found.class_ids, found.scores, strict=True):
        if score < CONFIDENT_SCORE:
            opacity = _WEAK_OPACITY * float(score) / CONFIDENT_SCORE
            _shade(
                picture,
                box,
                box + scale * np.array([1, 1, -1, -1]),
                class_colour(class_id),
                opacity,
            )
    _draw_confident(picture, found[found.scores >= CONFIDENT_SCORE], scale)
    _draw_labels(picture, result, scale)
    if legend:
        _draw_legend(picture, legend, scale)
    if result.state != "ok" or not result.calibrated:
        warning = result.state.upper() + ("" if result.calibrated else ", NOT CALIBRATED")
        draw_text(picture, warning, (image.shape[1], 0), 1.6 * scale, WHITE, _ALARM)
    return picture


def _draw_confident(picture: Image, found: Detections, scale: float) -> None:
    """Outline each box and shade out to its outer box, but never over another object."""
    boxes = np.rint(found.boxes).clip(0).astype(int).tolist()
    objects = [picture[top:bottom, left:right] for left, top, right, bottom in boxes]
    unshaded = [pixels.copy() for pixels in objects]
    for outer, box, class_id in zip(found.outer_boxes, found.boxes, found.class_ids, strict=True):
        _shade(picture, outer, box, class_colour(class_id), _OUTER_OPACITY)
    for pixels, before in zip(objects, unshaded, strict=True):
        pixels[:] = before
    for box, class_id in zip(boxes, found.class_ids, strict=True):
        is_large = box[3] - box[1] > _LARGE_PX * scale
        thickness = round(scale * (2 if is_large else 1))
        cv2.rectangle(picture, box[:2], box[2:], class_colour(class_id), thickness)


def _draw_labels(picture: Image, result: Result, scale: float) -> None:
    """Label the largest first, above its box or else below, if there is room.

    A distant object gets no label, which would hide its neighbours, and a narrow one a short name.
    """
    found, taken = result.detections, np.zeros((0, 4))
    for index in np.argsort(found.boxes[:, 1] - found.boxes[:, 3]):
        class_id, (left, top, right, bottom) = (
            found.class_ids[index],
            found.boxes[index].astype(int),
        )
        if found.scores[index] < CONFIDENT_SCORE or bottom - top < _LABELLED_HEIGHT_PX * scale:
            continue
        name = result.classes[class_id]
        if len(name) > _LONG_NAME and right - left < _LARGE_PX * scale:
            name = name[:3]
        text = f"{name} {100 * min(found.scores[index], 0.99):.0f}"
        above = text_box(picture, text, (left, top), scale)
        for baseline in (top, min(bottom + above[3] - above[1], len(picture))):
            place = np.array([text_box(picture, text, (left, baseline), scale)], float)
            if not ious(place, taken).any():
                draw_text(picture, text, (left, baseline), scale, BLACK, class_colour(class_id))
                taken = np.vstack([taken, place])
                break


def _shade(picture: Image, outer: Floats, inner: Floats, colour: Colour, opacity: float) -> None:
    """Shade what lies inside the outer box and outside the inner one."""
    left, top, right, bottom = np.rint(outer).clip(0).astype(int)
    region = picture[top:bottom, left:right]
    if region.size:
        x0, y0, x1, y1 = np.rint(inner - (left, top, left, top)).clip(0).astype(int)
        interior = region[y0:y1, x0:x1].copy()
        dimmed = cv2.convertScaleAbs(region, alpha=1 - opacity)
        region[:] = cv2.add(dimmed, np.array([*colour, 0]) * opacity)
        region[y0:y1, x0:x1] = interior


def _tinted(image: Image, heat: Floats) -> Image:
    """Blend in a map from 0 to 1, of any size. Its lowest values leave the image as it is."""
    levels = cv2.convertScaleAbs(heat, alpha=255)
    tint, transmission = (
        cv2.resize(cv2.applyColorMap(levels, table), image.shape[1::-1])
        for table in (_TINTS, _TRANSMISSIONS)
    )
    return cv2.add(cv2.multiply(image, transmission, scale=1 / 255), tint)


def _draw_legend(picture: Image, text: str, scale: float) -> None:
    draw_text(picture, text, (0, 0), 0.9 * scale, WHITE, BLACK)
    _, _, right, bottom = text_box(picture, text, (0, 0), 0.9 * scale)
    bar = picture[bottom : bottom + round(6 * scale), :right]
    if bar.size:
        ramp = np.linspace(0, 1, bar.shape[1], dtype=np.float32)[None]
        bar[:] = _tinted(np.full_like(bar, 90), ramp)
