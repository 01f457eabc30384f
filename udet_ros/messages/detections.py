"""A scene's detections as messages: our own, and those of vision_msgs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from udet_ros.messages.common import MessageFactory, quaternion, xyz
from udet_ros.pipeline import Scene
from udet_ros.structures.detections import UNKNOWN_VARIANCE


def uncertain_detections(factory: MessageFactory, header: Any, scene: Scene) -> Any:
    """Build an UncertainDetectionArray."""
    result, positions, tracks = scene.result, scene.positions, scene.tracks
    found = result.detections
    probabilities = found.class_probabilities.astype(np.float32)
    variances = found.class_variances.astype(np.float32)
    detections = [
        factory(
            "udet_ros/UncertainDetection",
            header=header,
            label=label,
            class_id=int(found.class_ids[i]),
            score=float(found.scores[i]),
            class_probabilities=factory.numbers(probabilities[i]),
            class_variances=factory.numbers(variances[i]),
            box=found.boxes[i].ravel(),
            box_covariance=found.box_covariances[i].ravel(),
            support=int(found.supports[i]),
            track_valid=bool(tracks.ids[i]),
            track_id=int(tracks.ids[i]),
            position_valid=bool(positions.valid[i]),
            position=xyz(factory, "Point", positions.centres[i]),
            position_covariance=positions.covariances[i].ravel(),
            size=xyz(factory, "Vector3", positions.sizes[i]),
            velocity_valid=bool(tracks.velocity_valid[i]),
            velocity=xyz(factory, "Vector3", tracks.velocities[i]),
            velocity_covariance=tracks.covariances[i].ravel(),
        )
        for i, label in enumerate(result.labels)
    ]
    return factory(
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


def outer_boxes(factory: MessageFactory, header: Any, scene: Scene) -> Any | None:
    """Build an OuterBoxArray. None for a blind frame, where it would read as a clear road."""
    result, found = scene.result, scene.result.detections
    if result.state == "blind":
        return None
    boxes = [
        factory("udet_ros/OuterBox", label=label, score=float(score), box=box)
        for label, score, box in zip(result.labels, found.scores, found.outer_boxes, strict=True)
    ]
    return factory(
        "udet_ros/OuterBoxArray",
        header=header,
        confidence=float(result.confidence),
        calibrated=result.outer_boxes_calibrated,
        boxes=boxes,
    )


def detections_2d(factory: MessageFactory, header: Any, scene: Scene) -> Any | None:
    """Build a Detection2DArray. None for a blind frame, where it would read as a clear road."""
    if scene.result.state == "blind":
        return None
    detections = []
    for fields, (left, top, right, bottom) in zip(
        _shared_fields(factory, header, scene), scene.result.detections.boxes.tolist(), strict=True
    ):
        middle = factory("vision_msgs/Point2D", x=(left + right) / 2, y=(top + bottom) / 2)
        box = factory(
            "vision_msgs/BoundingBox2D",
            center=factory("vision_msgs/Pose2D", position=middle),
            size_x=right - left,
            size_y=bottom - top,
        )
        detections.append(factory("vision_msgs/Detection2D", bbox=box, **fields))
    return factory("vision_msgs/Detection2DArray", header=header, detections=detections)


def detections_3d(factory: MessageFactory, header: Any, scene: Scene) -> Any | None:
    """Build a Detection3DArray of what has a position. None if blind, or with no calibration."""
    if scene.result.state == "blind" or scene.localization_error:
        return None
    detections = []
    shared, positions = _shared_fields(factory, header, scene), scene.positions
    for index in np.flatnonzero(positions.valid):
        fields, size = shared[index], positions.sizes[index]
        centre = fields["results"][0].pose.pose
        box = factory(
            "vision_msgs/BoundingBox3D", center=centre, size=xyz(factory, "Vector3", size)
        )
        detections.append(factory("vision_msgs/Detection3D", bbox=box, **fields))
    return factory("vision_msgs/Detection3DArray", header=header, detections=detections)


def label_info(factory: MessageFactory, classes: Sequence[str], min_score: float) -> Any:
    """Build a LabelInfo."""
    class_map = [
        factory("vision_msgs/VisionClass", class_id=number, class_name=name)
        for number, name in enumerate(classes)
    ]
    return factory("vision_msgs/LabelInfo", class_map=class_map, threshold=min_score)


def _shared_fields(factory: MessageFactory, header: Any, scene: Scene) -> list[dict[str, Any]]:
    """Return what Detection2D and Detection3D have in common. Orientation is unknown."""
    positions = scene.positions
    upright = quaternion(factory, Rotation.from_matrix(scene.extrinsics.optical_to_level.T))
    covariances = np.tile(np.eye(6) * UNKNOWN_VARIANCE, (len(positions.valid), 1, 1))
    covariances[:, :3, :3] = positions.covariances
    shared = []
    for i, label in enumerate(scene.result.labels):
        centre = xyz(factory, "Point", positions.centres[i])
        score = float(scene.result.detections.scores[i])
        hypothesis = factory(
            "vision_msgs/ObjectHypothesisWithPose",
            hypothesis=factory("vision_msgs/ObjectHypothesis", class_id=label, score=score),
            pose=factory(
                "geometry_msgs/PoseWithCovariance",
                pose=factory("geometry_msgs/Pose", position=centre, orientation=upright),
                covariance=covariances[i].ravel(),
            ),
        )
        shared.append(
            {"header": header, "results": [hypothesis], "id": str(scene.tracks.ids[i] or "")}
        )
    return shared
