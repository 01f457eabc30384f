"""The report's pictures: the paper's Figure 1, and the worst confident errors."""

from dataclasses import replace

import cv2
import numpy as np

from udet_ros.evaluation.box_figures import standard_errors
from udet_ros.evaluation.report import Evaluation
from udet_ros.evaluation.samples import BOX_SCORE, Samples
from udet_ros.io.images import read_image
from udet_ros.structures.boxes import ious
from udet_ros.utils.arrays import Floats, Image
from udet_ros.visualization.overlay import draw_overlay
from udet_ros.visualization.style import Colour

_TRUE, _FALSE = (60, 220, 60), (40, 40, 255)
_TILE = 220
_TILES = 8

Captioned = list[tuple[Image, str]]


def comparison(evaluation: Evaluation) -> Captioned:
    """Show the frame with the most confident false positive, and its heatmap by each method."""
    samples = evaluation.main.samples
    number = samples.frames[np.argmax(samples.scores * ~samples.correct)] if len(samples) else 0
    image = read_image(evaluation.frames[number].image)
    judged, shown = (
        image.copy(),
        samples[(samples.frames == number) & (samples.scores >= BOX_SCORE)],
    )
    for box, correct in zip(shown.boxes, shown.correct, strict=True):
        _outline(judged, box, _TRUE if correct else _FALSE)
    pictures = [(judged, f"Frame {evaluation.frames[number].name}: false positives are red")]
    for method, run in evaluation.runs.items():
        if method != "fused":  # Its heatmap is that of attenuation.
            result = run.results[number]
            bare = replace(result, detections=result.detections[:0])
            pictures.append((draw_overlay(image, bare), f"The heatmap of {method}"))
    return pictures


def false_positives(evaluation: Evaluation) -> Captioned:
    """Show the false positives that score highest."""
    samples = evaluation.main.samples
    false = samples[~samples.correct]
    return _tiles(evaluation, false[np.argsort(-false.scores)[:_TILES]])


def surprises(evaluation: Evaluation) -> Captioned:
    """Show the true positives with an edge furthest outside its error bar."""
    hits = evaluation.main.samples.hits
    worst = np.abs(standard_errors(hits.errors, hits.covariances)).max(axis=1)
    order = np.argsort(-worst)[:_TILES]
    return [
        (tile, f"{caption}; an edge is {deviations:.1f} deviations out")
        for (tile, caption), deviations in zip(
            _tiles(evaluation, hits[order]), worst[order], strict=True
        )
    ]


def _tiles(evaluation: Evaluation, samples: Samples) -> Captioned:
    """Crop around each detection (red), with the label that it overlaps most (green)."""
    tiles = []
    for number, class_id, score, box in zip(
        samples.frames, samples.class_ids, samples.scores, samples.boxes, strict=True
    ):
        frame = evaluation.frames[number]
        zoom = _TILE / (1.8 * (box[2:] - box[:2]).max())
        shift = _TILE / 2 - zoom * (box[:2] + box[2:]) / 2
        warp = np.column_stack([zoom * np.eye(2), shift])
        tile = cv2.warpAffine(read_image(frame.image), warp, (_TILE, _TILE))
        overlaps, nearest = ious(box[None], frame.objects.boxes)[0], "no label"
        if overlaps.any():
            best = overlaps.argmax()
            _outline(tile, frame.objects.boxes[best] * zoom + np.tile(shift, 2), _TRUE)
            nearest = f"{frame.objects.names[best]} at IoU {overlaps[best]:.2f}"
        _outline(tile, box * zoom + np.tile(shift, 2), _FALSE)
        name = evaluation.main.classes[class_id]
        tiles.append((tile, f"{frame.name}: {name} {score:.2f}; {nearest}"))
    return tiles


def _outline(image: Image, box: Floats, colour: Colour) -> None:
    left, top, right, bottom = np.rint(box).astype(int).tolist()
    cv2.rectangle(image, (left, top), (right, bottom), colour, 2)
