"""A scene's detections as messages: our own, and those of vision_msgs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from udet_ros.messages.common import quaternion, xyz
from udet_ros.messages.types import Types
from udet_ros.pipeline import Scene
from udet_ros.structures.detections import UNKNOWN_VARIANCE


def uncertain_detections(types: Types, header: Any, scene: Scene) -> Any:
    """Build an UncertainDetectionArray."""
    result, positions, tracks = scene.result, scene.positions, scene.tracks
    found = result.detections
    probabilities = found.class_probabilities.astype(np.float32)
    variances = found.class_variances.astype(np.float32)
    detections = [
        types(
            "udet_ros/UncertainDetection",
            header=header,
            label=label,
            class_id=int(found.class_ids[i]),
            score=float(found.scores[i]),
            class_probabilities=types.numbers(probabilities[i]),
            class_variances=types.numbers(variances[i]),
            box=found.boxes[i].ravel(),
            box_covariance=found.box_covariances[i].ravel(),
            support=int(found.supports[i]),
            track_valid=bool(tracks.ids[i]),
            track_id=int(tracks.ids[i]),
            position_valid=bool(positions.valid[i]),
            position=xyz(types, "Point", positions.centres[i]),
            position_covariance=positions.covariances[i].ravel(),
            size=xyz(types, "Vector3", positions.sizes[i]),
            velocity_valid=bool(tracks.velocity_valid[i]),
            velocity=xyz(types, "Vector3", tracks.velocities[i]),
            velocity_covariance=tracks.covariances[i].ravel(),
        )
        for i, label in enumerate(result.labels)
    ]
    return types(
        "udet_ros/UncertainDetectionArray",
        header=header,
        image_width=result.image_size[0],
        image_height=result.image_size[1],
        method=result.method,
        calibrated=result.calibrated,
        class_names=list(result.classes),
        trust_valid=result.trust is not None,
        trust=result.trust or 0.0,
        state=result.state,
        detections=detections,
    )


def detections_2d(types: Types, header: Any, scene: Scene) -> Any | None:
    """Build a Detection2DArray. None for a blind frame, where it would read as a clear road."""
    if scene.result.state == "blind":
        return None
    detections = []
    for fields, (left, top, right, bottom) in zip(
        _shared_fields(types, header, scene), scene.result.detections.boxes.tolist(), strict=True
    ):
        middle = types("vision_msgs/Point2D", x=(left + right) / 2, y=(top + bottom) / 2)
        box = types(
            "vision_msgs/BoundingBox2D",
            center=types("vision_msgs/Pose2D", position=middle),
            size_x=right - left,
            size_y=bottom - top,
        )
        detections.append(types("vision_msgs/Detection2D", bbox=box, **fields))
    return types("vision_msgs/Detection2DArray", header=header, detections=detections)


def detections_3d(types: Types, header: Any, scene: Scene) -> Any | None:
    """Build a Detection3DArray. None for a frame that is blind or has no calibration."""
    if scene.result.state == "blind" or scene.localization_error:
        return None
    detections = []
    for fields, size in zip(
        _shared_fields(types, header, scene), scene.positions.sizes, strict=True
    ):
        centre = fields["results"][0].pose.pose
        box = types("vision_msgs/BoundingBox3D", center=centre, size=xyz(types, "Vector3", size))
        detections.append(types("vision_msgs/Detection3D", bbox=box, **fields))
    return types("vision_msgs/Detection3DArray", header=header, detections=detections)


def label_info(types: Types, classes: Sequence[str], min_score: float) -> Any:
    """Build a LabelInfo."""
    class_map = [
        types("vision_msgs/VisionClass", class_id=number, class_name=name)
        for number, name in enumerate(classes)
    ]
    return types("vision_msgs/LabelInfo", class_map=class_map, threshold=min_score)


def _shared_fields(types: Types, header: Any, scene: Scene) -> list[dict[str, Any]]:
    """Return what Detection2D and Detection3D have in common. Orientation is unknown."""
    positions, extrinsics = scene.positions, scene.frame.extrinsics
    upright = (
        quaternion(types, extrinsics.levelling.T)
        if extrinsics
        else types("geometry_msgs/Quaternion")
    )
    covariances = np.tile(np.eye(6) * UNKNOWN_VARIANCE, (len(positions.valid), 1, 1))
    covariances[:, :3, :3] = positions.covariances
    shared = []
    for i, label in enumerate(scene.result.labels):
        centre = xyz(types, "Point", positions.centres[i])
        score = float(scene.result.detections.scores[i])
        hypothesis = types(
            "vision_msgs/ObjectHypothesisWithPose",
            hypothesis=types("vision_msgs/ObjectHypothesis", class_id=label, score=score),
            pose=types(
                "geometry_msgs/PoseWithCovariance",
                pose=types("geometry_msgs/Pose", position=centre, orientation=upright),
                covariance=covariances[i].ravel(),
            ),
        )
        shared.append(
            {"header": header, "results": [hypothesis], "id": str(scene.tracks.ids[i] or "")}
        )
    return shared
