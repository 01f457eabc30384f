"""Telling an ONNX detector's layout from its metadata and from its outputs on a trial image.

| Exporter | Told by | Outputs |
|---|---|---|
| Ultralytics | `task` and `names` | 4 + C by cell; or rows of corners, a score and an id |
| Its RT-DETR | Also deformable attention | Rows of normalised centres, and scores |
| YOLOv5 | Three rows a cell | Centres, objectness and C scores |
| YOLOX | One row a cell, in cells | The same, undecoded |
| DETR and its kin | `pred_boxes` and `logits` | 92 logits have a softmax, and others a sigmoid |
| RF-DETR | `dets` and `labels` | Normalised centres, and logits |
| RT-DETR | `labels`, `boxes` and `scores` | Corners, at the size that it is told |

The file's name is never used. Where two layouts could give the same outputs, neither is assumed.
"""

import ast
from collections.abc import Mapping
from typing import Any

import numpy as np

from udet_ros.models.imported.coco import COCO, COCO_BY_ID
from udet_ros.models.imported.graph import Graph
from udet_ros.models.imported.layout import grid_cells
from udet_ros.utils.arrays import Floats
from udet_ros.utils.errors import UdetError

type Fields = dict[str, Any]
"""Of a `Layout`. `classes` is missing if the file does not tell them."""

_IMAGENET = {"mean": (123.675, 116.28, 103.53), "deviation": (58.395, 57.12, 57.375)}
_SET_PREDICTOR = {"dense": False, "resize": "stretch"}
_COCO_BY_COUNT = {80: COCO, 91: COCO_BY_ID, 92: (*COCO_BY_ID, "")}
_MASK_COEFFICIENTS = 32


def recognise(graph: Graph, trial: Mapping[str, Floats], size: tuple[int, int]) -> Fields:
    """Return the layout's fields, given every output for an image of this width and height."""
    names = set(graph.outputs)
    if "task" in graph.metadata and "names" in graph.metadata:
        return _ultralytics(graph, trial, size)
    if {"labels", "boxes", "scores"} <= names and trial["labels"].ndim == 2:
        outputs = ("boxes", "scores", "labels")
        found = {"outputs": outputs, "boxes": "corners", "scores": "score_and_id"}
        if "GridSample" in graph.operators:
            return found | _SET_PREDICTOR | {"classes": COCO}
    for boxes, logits in (
        ("pred_boxes", "logits"),
        ("pred_boxes", "pred_logits"),
        ("dets", "labels"),
    ):
        if {boxes, logits} <= names and trial[logits].ndim == 3:
            return _detr(graph, boxes, logits, trial[logits].shape[2])
    table = trial[graph.outputs[0]]
    if table.ndim == 3 and (found := _yolo(graph, table[0], size)):
        return found
    shapes = ", ".join(f"{name} {output.shape}" for name, output in trial.items())
    if all(output.ndim < 3 for output in trial.values()) and len(trial) == 1:
        raise UdetError(f"it is not a detector: its output is {shapes}")
    raise UdetError(f"its layout is unknown or ambiguous: the outputs are {shapes}")


def _ultralytics(graph: Graph, trial: Mapping[str, Floats], size: tuple[int, int]) -> Fields:
    task, classes = graph.metadata["task"], _names(graph)
    if task not in ("detect", "segment", "pose"):
        kind = {"obb": "oriented boxes", "classify": "a classifier"}.get(task, task)
        raise UdetError(f"it is not a detector of upright boxes: it is {kind}")
    table, extra = trial[graph.outputs[0]], 0
    if table.ndim != 3:
        raise UdetError(f"its layout is unknown: its first output is {table.shape}")
    if task == "segment":
        extra = trial[graph.outputs[1]].shape[1] if len(trial) > 1 else _MASK_COEFFICIENTS
    elif task == "pose":
        extra = int(np.prod(_literal(graph, "kpt_shape")))
    found = {"classes": classes, "outputs": graph.outputs[:1], "extra_columns": extra}
    if "stride" in graph.metadata:
        found["stride"] = max(_literal(graph, "stride"), 32)

    if graph.metadata.get("head") == "RTDETRDecoder" or "GridSample" in graph.operators:
        # Older releases give each class's score, and newer ones the best and its id.
        ids = table[0, :, -1]
        labelled = table.shape[2] == 6 and np.array_equal(ids, ids.round())
        scores = "score_and_id" if labelled else "by_class"
        return found | _SET_PREDICTOR | {"normalised": True, "scores": scores}
    # A dense head has far more boxes than numbers in each, and they run along its last axis.
    if table.shape[1] == 4 + len(classes) + extra and table.shape[2] != 6 + extra:
        return found | {"transposed": True}
    if table.shape[2] == 6 + extra:
        return found | {"boxes": "corners", "scores": "score_and_id", "dense": False}
    raise UdetError(f"its layout is unknown: at {size}, its first output is {table.shape}")


def _detr(graph: Graph, boxes: str, logits: str, count: int) -> Fields:
    found = _SET_PREDICTOR | {"outputs": (boxes, logits), "normalised": True}
    if boxes == "dets":
        return found | _IMAGENET | {"activation": "sigmoid"} | _classes(graph, count)
    if count not in _COCO_BY_COUNT:
        raise UdetError(f"its layout is ambiguous: {count} logits may take a softmax or a sigmoid")
    found |= {"activation": "softmax" if count == 92 else "sigmoid"} | _classes(graph, count)
    return found if count == 80 else found | _IMAGENET  # With 80, it is RT-DETR.


def _yolo(graph: Graph, table: Floats, size: tuple[int, int]) -> Fields:
    """Tell the YOLOs that have no metadata. Empty for any other table."""
    rows, columns = table.shape
    outputs = graph.outputs[:1]
    a_column_a_cell = rows <= columns and grid_cells(size, columns) is not None
    if a_column_a_cell and outputs == ["output0"] and np.median(table[0]) > size[0] / 4:
        return {"outputs": outputs, "transposed": True} | _classes(graph, rows - 4)
    found = {"outputs": outputs, "scores": "objectness_first"} | _classes(graph, columns - 5)
    if columns < 6:
        return {}
    in_pixels = np.median(table[:, 0]) > size[0] / 4
    if rows % 3 == 0 and grid_cells(size, rows // 3) is not None and in_pixels:
        return found
    in_cells = (table[:, :4] < 0).any() or table[:, 2:4].max() > 2
    if grid_cells(size, rows) is not None and not in_pixels and in_cells:
        raw_pixels = {"colour": "bgr", "deviation": (1, 1, 1), "resize": "top_left"}
        return found | raw_pixels | {"boxes": "yolox"}
    return {}


def _classes(graph: Graph, count: int) -> Fields:
    if "names" in graph.metadata:
        return {"classes": _names(graph)}
    return {"classes": _COCO_BY_COUNT[count]} if count in _COCO_BY_COUNT else {}


def _names(graph: Graph) -> list[str]:
    names = _literal(graph, "names")
    if isinstance(names, dict) and set(names) == set(range(len(names))):
        return [str(names[number]) for number in range(len(names))]
    if isinstance(names, list):
        return list(map(str, names))
    raise UdetError("the `names` in its metadata are not numbered from 0")


def _literal(graph: Graph, key: str) -> Any:
    """Parse a metadata entry, which is a Python literal. It is never evaluated."""
    try:
        return ast.literal_eval(graph.metadata[key])
    except (KeyError, SyntaxError, TypeError, ValueError, MemoryError, RecursionError) as error:
        raise UdetError(f"the `{key}` in its metadata is missing or is not a literal") from error
