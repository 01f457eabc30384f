"""Writing scenes to a folder."""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from udet_ros.io.images import write_image
from udet_ros.io.kitti import result_line
from udet_ros.io.source import Source
from udet_ros.io.video import VideoWriter
from udet_ros.pipeline import Scene
from udet_ros.visualization.top_down import draw_scene

Write = Callable[[Scene], None]


def scene_record(scene: Scene) -> dict[str, Any]:
    """Return a line of `detections.jsonl`. What is unknown is left out."""
    result, positions, tracks = scene.result, scene.positions, scene.tracks
    found, records = result.detections, []
    own_variances = found.own_class_variances
    for i, label in enumerate(result.labels):
        record = {
            "label": label,
            "score": float(found.scores[i]),
            "box": found.boxes[i].tolist(),
            "box_covariance": found.box_covariances[i].ravel().tolist(),
            "class_variance": float(own_variances[i]),
            "class_probability": float(found.class_probabilities[i].max()),
            "support": int(found.supports[i]),
        }
        if tracks.ids[i]:
            record["track_id"] = int(tracks.ids[i])
        if positions.valid[i]:
            record["position"] = positions.centres[i].tolist()
            record["position_covariance"] = positions.covariances[i].ravel().tolist()
        if tracks.velocity_valid[i]:
            record["velocity"] = tracks.velocities[i].tolist()
            record["velocity_covariance"] = tracks.covariances[i].ravel().tolist()
        records.append(record)
    return {
        "frame": scene.frame.name,
        "stamp": scene.frame.stamp,
        "state": result.state,
        "trust": result.trust,
        "calibrated": result.calibrated,
        "detections": records,
    }


@contextmanager
def result_writer(
    folder: Path, extras: Collection[str], source: Source, min_score: float
) -> Iterator[Write]:
    """Write `detections.jsonl`, and any of the extras `kitti`, `pictures`, `video` and `bag`."""
    with ExitStack() as stack:
        lines = stack.enter_context((folder / "detections.jsonl").open("w"))
        for name in {"kitti", "pictures"} & set(extras):
            (folder / name).mkdir()
        video, record = VideoWriter(folder / "video.mp4"), None
        if "bag" in extras:
            from udet_ros.io.bag_writer import create_bag
            from udet_ros.io.scene_bag import SceneRecorder

            bag = stack.enter_context(create_bag(folder / "bag"))
            record = SceneRecorder(bag, source.transforms, min_score)

        def write(scene: Scene) -> None:
            name, result = scene.frame.name, scene.result
            lines.write(json.dumps(scene_record(scene)) + "\n")
            if "kitti" in extras:
                found = result.detections
                text = "".join(map(result_line, result.labels, found.boxes, found.scores))
                (folder / "kitti" / f"{name}.txt").write_text(text, encoding="utf-8")
            if "pictures" in extras or "video" in extras:
                picture = draw_scene(scene)
                if "pictures" in extras:
                    write_image(folder / "pictures" / f"{name}.jpg", picture)
                if "video" in extras:
                    video.write(picture, scene.frame.stamp)
            if record:
                record(scene)

        yield write
        video.close()
