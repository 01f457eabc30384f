"""The report's plots."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from udet_ros.evaluation.average_precision import precisions
from udet_ros.evaluation.box_figures import coverage
from udet_ros.evaluation.report import Evaluation
from udet_ros.evaluation.score_figures import PAPER_LOSS, confident, rejection, reliability
from udet_ros.io.images import read_image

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
        evidence = timed("network", detector.observer, read_image(frame.image))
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
