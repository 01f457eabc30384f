"""The report as one self-contained HTML page."""

import base64
import io
import math
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from udet_ros.evaluation.average_precision import precisions
from udet_ros.evaluation.matching import BOX_SCORE, Samples
from udet_ros.evaluation.metrics import (
    PAPER_LOSS,
    confident,
    coverage,
    rejection,
    reliability,
    standard_errors,
)
from udet_ros.evaluation.report import Evaluation
from udet_ros.io.images import read_image
from udet_ros.structures.boxes import ious
from udet_ros.utils.arrays import Floats, Image
from udet_ros.utils.files import read_text
from udet_ros.visualization.overlay import draw_overlay
from udet_ros.visualization.style import Colour

_TIMED_FRAMES = 60


def curves(evaluation: Evaluation) -> Figure:
    """Plot precision against recall, reliability, coverage and rejection."""
    figure = Figure(figsize=(10, 8), layout="constrained")
    precision, scores, edges, rejected = figure.subplots(2, 2).flat
    for name, tallies in evaluation.main.tallies.items():
        precision.plot(np.linspace(0, 1, 41), precisions(tallies), label=_literal(name))
    levels, losses = np.linspace(0.05, 0.99, 30), np.linspace(0, 0.1, 41)
    for method, run in evaluation.runs.items():
        sure, hits = confident(run.samples), run.samples.hits
        scores.plot(*reliability(run.samples).T, marker="o", label=method)
        edges.plot(levels, [coverage(hits, level) for level in levels], label=method)
        removed = [rejection(sure.scores, sure.correct, loss) for loss in losses]
        rejected.plot(losses, removed, label=f"{method} score")
    sure = confident(evaluation.main.samples)
    rivals = {
        "raw score": (sure.probabilities, "k-"),
        "class variance": (-sure.class_variances, "k:"),
    }
    for name, (confidences, style) in rivals.items():
        removed = [rejection(confidences, sure.correct, loss) for loss in losses]
        rejected.plot(losses, removed, style, label=name)
    rejected.axvline(PAPER_LOSS, color="grey", linewidth=0.8)
    for axes in (scores, edges):
        axes.plot([0, 1], [0, 1], color="grey", linewidth=0.8)
    _finish(precision, "Precision and recall, moderate", "recall", "precision")
    _finish(scores, "Reliability of the score", "score", "share that is right")
    _finish(edges, "Coverage of box edges", "probability of the interval", "share inside")
    _finish(rejected, "Rejection", "true positives lost", "false positives removed")
    return figure


def timings(evaluation: Evaluation) -> Figure:
    """Time the shared network and each method's own work, as the paper's Figure 2 does."""
    detector = evaluation.detector
    tuned = {method: detector.tuned(method=method) for method in evaluation.runs}
    times: dict[str, list[float]] = {name: [] for name in ("network", *tuned)}

    def timed(name: str, step: Callable[[Any], Any], argument: object) -> Any:
        started = time.perf_counter()
        output = step(argument)
        times[name].append(1000 * (time.perf_counter() - started))
        return output

    for frame in evaluation.frames[:_TIMED_FRAMES]:
        evidence = timed("network", detector.infer, read_image(frame.image))
        for method, other in tuned.items():
            timed(method, other.postprocess, evidence)
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    titles = "Network and suppression, which all methods share", "Each method's own work"
    groups: list[list[str]] = [["network"], list(tuned)]
    for axes, names, title in zip(figure.subplots(1, 2), groups, titles, strict=True):
        axes.violinplot([times[name] for name in names], showmedians=True)
        axes.set_xticks(range(1, len(names) + 1), names)
        axes.set(title=title, ylabel="ms a frame", ylim=(0, None))
    return figure


def _literal(text: str) -> str:
    """Keep matplotlib from reading a user's class name as mathematics."""
    return text.replace("$", r"\$")


def _finish(axes: Axes, title: str, across: str, up: str) -> None:
    axes.set(title=title, xlabel=across, ylabel=up, ylim=(0, 1.02))
    axes.grid(alpha=0.3)
    axes.legend()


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


def render(report: dict[str, Any], evaluation: Evaluation) -> str:
    """Return the page. Names from the user's data are escaped."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"shown": _shown, "plot": _plot, "picture": _picture}
    return environment.from_string(read_text(Path(__file__).with_name("page.html"))).render(
        report=report,
        curves=curves(evaluation),
        timings=timings(evaluation),
        comparison=comparison(evaluation),
        false_positives=false_positives(evaluation),
        surprises=surprises(evaluation),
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
