"""Tiny ONNX detectors in each exporter's layout, which find one car in a red image."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from udet_ros.models.imported.coco import COCO
from udet_ros.models.imported.layout import grid_cells

SIDE, CELLS, CAR = 64, 84, 2
BOX = np.array([16.0, 20, 40, 36])
"""The car's corners, in the network's input."""
CENTRE = np.array([28.0, 28, 24, 16])
IMAGENET_RED = (1 - 0.485) / 0.229
ULTRALYTICS = {"task": "detect", "stride": "32", "names": repr(dict(enumerate(COCO)))}


def write_graph(path, outputs, red=1.0, *, metadata=None, channel=0, inputs=(), **options):
    """`outputs` has two arrays for each name: for any image, and for one whose middle pixel is
    `red` in this channel. So the car is found only if the input is prepared as the exporter's is.
    """
    dtype = options.get("dtype", np.float32)
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    shape = options.get("shape", (1, 3, SIDE, SIDE))
    where = np.array([[0, channel, SIDE // 2, SIDE // 2]])
    constants = {"where": where, "red": np.float32([red]), "near": np.float32([0.02])}
    nodes = [
        helper.make_node("Cast", ["images"], ["pixels"], to=TensorProto.FLOAT),
        helper.make_node("GatherND", ["pixels", "where"], ["pixel"]),
        helper.make_node("Sub", ["pixel", "red"], ["gap"]),
        helper.make_node("Abs", ["gap"], ["distance"]),
        helper.make_node("Less", ["distance", "near"], ["is_red"]),
    ]
    if options.get("deformable"):
        constants["grid"] = np.zeros((1, 1, 1, 2), np.float32)
        nodes.append(helper.make_node("GridSample", ["pixels", "grid"], ["sampled"]))
    if plugin := options.get("plugin"):
        nodes.append(helper.make_node(plugin, ["pixels"], ["kept"]))
    ports = []
    for name, (plain, with_car) in outputs.items():
        constants |= {f"{name}0": plain.astype(dtype), f"{name}1": with_car.astype(dtype)}
        nodes.append(helper.make_node("Where", ["is_red", f"{name}1", f"{name}0"], [name]))
        ports.append(helper.make_tensor_value_info(name, kind, None))
    given = [helper.make_tensor_value_info("images", kind, shape)]
    given += [helper.make_tensor_value_info(n, TensorProto.INT64, sides) for n, sides in inputs]
    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "tiny", given, ports, weights)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def planted(plain, row, copies=1):
    """Return 1 x A x D tables without and with the car, which takes the last rows."""
    with_car = plain.copy()
    with_car[-copies:] = row
    return plain[None], with_car[None]


def one_hot(count, index, high=0.9, low=0.0):
    return np.where(np.arange(count) == index, high, low)


def background(rows, columns, box=(32, 32, 8, 8)):
    return np.tile(np.r_[box, np.zeros(columns - 4)], (rows, 1))


def dense(path, extra=0, metadata=ULTRALYTICS, cells=CELLS, **options):
    row = np.r_[CENTRE, one_hot(80, CAR), np.full(extra, 7.0)]
    tables = planted(background(cells, 84 + extra), row, copies=3)
    outputs = {"output0": [table.swapaxes(1, 2) for table in tables]}
    return write_graph(path, outputs, metadata=metadata, **options)


def end_to_end(path):
    outputs = {"output0": planted(np.zeros((300, 6)), [*BOX, 0.9, CAR])}
    return write_graph(path, outputs, metadata=ULTRALYTICS)


def ultralytics_detr(path, scores):
    row = np.r_[CENTRE / SIDE, scores]
    outputs = {"output0": planted(background(300, len(row), (0.5,) * 4), row)}
    return write_graph(path, outputs, metadata=ULTRALYTICS, deformable=True)


def with_objectness(path, rows=3 * CELLS, classes=80):
    row = np.r_[CENTRE, 1, one_hot(classes, CAR)]
    return write_graph(path, {"output": planted(background(rows, 5 + classes), row, copies=3)})


def yolox(path):
    column, row, stride = grid_cells((SIDE, SIDE), CELLS)[-1]
    box = np.r_[CENTRE[:2] / stride - (column, row), np.log(CENTRE[2:] / stride)]
    tables = planted(background(CELLS, 85, (0.5, 0.5, -1, 1)), np.r_[box, 1, one_hot(80, CAR)])
    return write_graph(path, {"output": tables}, 255, channel=2)


def set_predictor(path, names, count, red=IMAGENET_RED, **options):
    # Of 92, the last is background. With a sigmoid, and against it, a logit of 2.2 gives 0.9.
    plain = np.tile(one_hot(count, 91, 0.0, -30.0), (100, 1))
    row = plain[0] + one_hot(count, CAR if count == 80 else CAR + 1, 32.2)
    boxes = planted(np.full((100, 4), 0.5), CENTRE / SIDE)
    return write_graph(
        path, dict(zip(names, (boxes, planted(plain, row)), strict=True)), red, **options
    )


def rt_detr(path):
    outputs = {
        "labels": planted(np.zeros(300), CAR),
        "boxes": planted(np.zeros((300, 4)), BOX),
        "scores": planted(np.zeros(300), 0.9),
    }
    return write_graph(path, outputs, inputs=[("orig_target_sizes", (1, 2))], deformable=True)


def red_image(width=256, height=128):
    return np.full((height, width, 3), (0, 0, 255), np.uint8)
