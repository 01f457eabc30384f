"""The report as one self-contained HTML page, with its plots and pictures."""

import base64
import io
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from udet_ros.evaluation import metrics
from udet_ros.evaluation.matching import MatchedDetections
from udet_ros.evaluation.report import SetEvaluation
from udet_ros.io.images import read_image
from udet_ros.structures.boxes import ious
from udet_ros.structures.detections import CONFIDENT_SCORE
from udet_ros.structures.gaussians import deviations
from udet_ros.utils.arrays import Floats, Image
from udet_ros.utils.files import read_text
from udet_ros.visualization.overlay import draw_overlay

type Captioned = list[tuple[Image, str]]

_TIMED_FRAMES = 60
_GREEN, _RED = (60, 220, 60), (40, 40, 255)
_CROP_PX = 220
_CROPS = 8


def render(report: dict[str, Any], evaluations: Sequence[SetEvaluation]) -> str:
    """Return the page. Names from the user's data are escaped."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"shown": _shown, "plot": _svg_url, "picture": _jpeg_url}
    sections = [
        {
            "name": evaluation.name,
            "metrics": evaluation.metrics,
            "curves": _plot_curves(evaluation),
            "heatmaps": _heatmaps(evaluation),
            "false_positives": _worst_false_positives(evaluation),
            "outliers": _worst_edges(evaluation),
        }
        for evaluation in evaluations
    ]
    template = environment.from_string(read_text(Path(__file__).with_name("page.html")))
    return template.render(report=report, sections=sections, timings=_plot_timings(evaluations[0]))


def _plot_curves(evaluation: SetEvaluation) -> Figure:
    """Plot precision against recall, reliability, coverage and rejection."""
    figure = Figure(figsize=(10, 8), layout="constrained")
    precision, reliability, coverage, rejection = figure.subplots(2, 2).flat
    for name, curve in evaluation.main.curves.items():
        # Matplotlib would read text between dollar signs as mathematics.
        precision.plot(np.linspace(0, 1, 41), curve.kitti_curve(), label=name.replace("$", r"\$"))
    levels, losses = np.linspace(0.05, 0.99, 30), np.linspace(0, 0.1, 41)
    for method, result in evaluation.results.items():
        matched = result.matched
        probable, true = metrics.probable(matched), matched.confident_true_positives()
        bins = metrics.reliability(matched.scores, matched.correct)
        reliability.plot(*bins.T, marker="o", label=method)
        covered = [metrics.coverage(true.errors, true.covariances, level) for level in levels]
        coverage.plot(levels, covered, label=method)
        removed = [metrics.rejection(probable.scores, probable.correct, loss) for loss in losses]
        rejection.plot(losses, removed, label=f"{method} score")
    probable = metrics.probable(evaluation.main.matched)
    for name, confidences, style in (
        ("raw score", probable.probabilities, "k-"),
        ("class variance", -probable.class_variances, "k:"),
    ):
        removed = [metrics.rejection(confidences, probable.correct, loss) for loss in losses]
        rejection.plot(losses, removed, style, label=name)
    rejection.axvline(metrics.PAPER_LOSS, color="grey", linewidth=0.8)
    for axes in (reliability, coverage):
        axes.plot([0, 1], [0, 1], color="grey", linewidth=0.8)
    _label(precision, "Precision and recall, moderate", "recall", "precision")
    _label(reliability, "Reliability of the score", "score", "share that is right")
    _label(coverage, "Coverage of box edges", "probability of the interval", "share inside")
    _label(rejection, "Rejection", "true positives lost", "false positives removed")
    return figure


def _label(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set(title=title, xlabel=x, ylabel=y, ylim=(0, 1.02))
    axes.grid(alpha=0.3)
    axes.legend()


def _plot_timings(evaluation: SetEvaluation) -> Figure:
    """Time the shared inference and each method's own work, as the paper's Figure 2 does."""
    detector = evaluation.detector
    tuned = {method: detector.tuned(method=method) for method in evaluation.results}
    shared: dict[str, list[float]] = {"network": []}
    own: dict[str, list[float]] = {method: [] for method in tuned}
    for frame in evaluation.frames[:_TIMED_FRAMES]:
        image = read_image(frame.image)
        started = time.perf_counter()
        output = detector.infer(image)
        shared["network"].append(1000 * (time.perf_counter() - started))
        for method, other in tuned.items():
            started = time.perf_counter()
            other.postprocess(output)
            own[method].append(1000 * (time.perf_counter() - started))
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    titles = "Network and suppression, which all methods share", "Each method's own work"
    for axes, times, title in zip(figure.subplots(1, 2), (shared, own), titles, strict=True):
        axes.violinplot(list(times.values()), showmedians=True)
        axes.set_xticks(range(1, len(times) + 1), list(times))
        axes.set(title=title, ylabel="ms a frame", ylim=(0, None))
    return figure


def _heatmaps(evaluation: SetEvaluation) -> Captioned:
    """Show the frame with the most confident false positive, and its heatmap by each method."""
    matched, detector = evaluation.main.matched, evaluation.detector
    false = matched[~matched.correct]
    frame_id = false.frame_ids[false.scores.argmax()] if len(false) else 0
    frame = evaluation.frames[frame_id]
    image = read_image(frame.image)
    outlined = image.copy()
    shown = matched[(matched.frame_ids == frame_id) & (matched.scores >= CONFIDENT_SCORE)]
    for box, correct in zip(shown.boxes, shown.correct, strict=True):
        _outline(outlined, box, _GREEN if correct else _RED)
    pictures, output = (
        [(outlined, f"Frame {frame.name}: false positives are red")],
        detector.infer(image),
    )
    for method in detector.methods:
        if method in ("attenuation", "redundancy"):  # That of fused is attenuation's.
            result = detector.tuned(method=method).postprocess(output)
            bare = replace(result, detections=result.detections[:0], miss_map=None)
            pictures.append((draw_overlay(image, bare), f"The heatmap of {method}"))
    return pictures


def _worst_false_positives(evaluation: SetEvaluation) -> Captioned:
    """Show the false positives that score highest."""
    false = evaluation.main.matched[~evaluation.main.matched.correct]
    return _crops(evaluation, false[np.argsort(-false.scores)[:_CROPS]])


def _worst_edges(evaluation: SetEvaluation) -> Captioned:
    """Show the true positives with an edge furthest outside its error bar."""
    true = evaluation.main.matched.confident_true_positives()
    worst = np.abs(true.errors / deviations(true.covariances)).max(axis=1)
    order = np.argsort(-worst)[:_CROPS]
    return [
        (crop, f"{caption}; an edge is {error:.1f} deviations out")
        for (crop, caption), error in zip(
            _crops(evaluation, true[order]), worst[order], strict=True
        )
    ]


def _crops(evaluation: SetEvaluation, matched: MatchedDetections) -> Captioned:
    """Crop around each detection (red), with the label that it overlaps most (green)."""
    crops = []
    for frame_id, class_id, score, box in zip(
        matched.frame_ids, matched.class_ids, matched.scores, matched.boxes, strict=True
    ):
        frame = evaluation.frames[frame_id]
        zoom = _CROP_PX / (1.8 * (box[2:] - box[:2]).max())
        shift = _CROP_PX / 2 - zoom * (box[:2] + box[2:]) / 2
        warp = np.column_stack([zoom * np.eye(2), shift])
        crop = cv2.warpAffine(read_image(frame.image), warp, (_CROP_PX, _CROP_PX))
        overlaps, nearest = ious(box[None], frame.objects.boxes)[0], "no label"
        if overlaps.any():
            best = overlaps.argmax()
            _outline(crop, frame.objects.boxes[best] * zoom + np.tile(shift, 2), _GREEN)
            nearest = f"{frame.objects.names[best]} at IoU {overlaps[best]:.2f}"
        _outline(crop, box * zoom + np.tile(shift, 2), _RED)
        name = evaluation.main.classes[class_id]
        crops.append((crop, f"{frame.name}: {name} {score:.2f}; {nearest}"))
    return crops


def _outline(image: Image, box: Floats, colour: tuple[int, int, int]) -> None:
    left, top, right, bottom = np.rint(box).astype(int).tolist()
    cv2.rectangle(image, (left, top), (right, bottom), colour, 2)


def _shown(value: float, style: str) -> str:
    return format(value, style) if math.isfinite(value) else "n/a"


def _svg_url(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


def _jpeg_url(image: Image) -> str:
    encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
    return "data:image/jpeg;base64," + base64.b64encode(encoded.tobytes()).decode()
