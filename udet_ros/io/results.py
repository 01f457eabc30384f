"""Writing scenes to a folder: as JSON lines, KITTI results, pictures, a video and a bag."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from udet_ros.io.images import write_image
from udet_ros.io.kitti import result_line
from udet_ros.io.video import VideoWriter
from udet_ros.messages.common import header_message, transforms_message
from udet_ros.messages.detections import label_info
from udet_ros.messages.outputs import OUTPUTS, ground_link
from udet_ros.pipeline import Scene
from udet_ros.structures.poses import pose_link
from udet_ros.structures.transforms import Transform, TransformTree
from udet_ros.visualization.top_down import draw_scene

if TYPE_CHECKING:
    from udet_ros.io.bag_writer import Storage

type Write = Callable[[Scene], None]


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
            "outer_box": found.outer_boxes[i].tolist(),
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
    objects, pose = scene.objects, scene.frame.pose
    filtered = [
        {
            "id": int(objects.ids[i]),
            "label": result.classes[objects.class_ids[i]],
            "existence": float(objects.existences[i]),
            "position": objects.positions[i].tolist(),
            "velocity": objects.velocities[i].tolist(),
            "covariance": objects.covariances[i].ravel().tolist(),
            "size": objects.sizes[i].tolist(),
            "moving_probability": float(objects.moving_probabilities[i]),
            "age": float(objects.ages[i]),
            "unseen_for": float(objects.unseen_for[i]),
        }
        for i in range(len(objects))
    ]
    return {
        "frame": scene.frame.name,
        "stamp": scene.frame.stamp,
        "state": result.state,
        "trust": result.trust,
        "calibrated": result.calibrated,
        "confidence": result.confidence,
        "outer_boxes_calibrated": result.outer_boxes_calibrated,
        "detections": records,
        "fixed_frame": pose.fixed_frame if pose else None,
        "tracks": filtered,
    }


@contextmanager
def result_writer(
    folder: Path,
    extras: Collection[str],
    transforms: Sequence[Transform],
    min_score: float,
    storage: "Storage",
) -> Iterator[Write]:
    """Write `detections.jsonl`, and any of the extras `kitti`, `pictures`, `video` and `bag`.

    A bag also gets the source's static `transforms`, and `min_score` in its LabelInfo.
    """
    with ExitStack() as stack:
        writers = [stack.enter_context(_json_writer(folder / "detections.jsonl"))]
        if "kitti" in extras:
            writers.append(_kitti_writer(folder / "kitti"))
        if "bag" in extras:
            bag_writer = _bag_writer(folder / "bag", storage, transforms, min_score)
            writers.append(stack.enter_context(bag_writer))
        if "pictures" in extras or "video" in extras:
            writers.append(stack.enter_context(_picture_writer(folder, extras)))

        def write(scene: Scene) -> None:
            for writer in writers:
                writer(scene)

        yield write


@contextmanager
def _json_writer(path: Path) -> Iterator[Write]:
    with path.open("wb") as lines:
        # The standard library's encoder is slow on floats.
        yield lambda scene: lines.writelines([to_json(scene_record(scene)), b"\n"])


def _kitti_writer(folder: Path) -> Write:
    folder.mkdir()

    def write(scene: Scene) -> None:
        found = scene.result.detections
        text = "".join(map(result_line, scene.result.labels, found.boxes, found.scores))
        (folder / f"{scene.frame.name}.txt").write_text(text, encoding="utf-8")

    return write


@contextmanager
def _picture_writer(folder: Path, extras: Collection[str]) -> Iterator[Write]:
    """Draw each scene once, for `pictures/`, `video.mp4` or both."""
    video = VideoWriter(folder / "video.mp4")
    if "pictures" in extras:
        (folder / "pictures").mkdir()

    def write(scene: Scene) -> None:
        picture = draw_scene(scene)
        if "pictures" in extras:
            write_image(folder / "pictures" / f"{scene.frame.name}.jpg", picture)
        if "video" in extras:
            video.write(picture, scene.frame.stamp)

    yield write
    video.close()


@contextmanager
def _bag_writer(
    path: Path, storage: "Storage", transforms: Sequence[Transform], min_score: float
) -> Iterator[Write]:
    """Record the node's topics at each frame's stamp, and its latched ones with the first."""
    # These are slow to import, and only a bag needs them.
    from udet_ros.io.bag_writer import create_bag
    from udet_ros.messages.stored import BagMessageFactory

    factory, tree, started = BagMessageFactory(), TransformTree(transforms), False

    def write_latched(scene: Scene) -> None:
        stamp, links = scene.frame.stamp, list(transforms)
        labels = label_info(factory, scene.result.classes, min_score)
        bag.write("/label_info", stamp, labels, latched=True)
        if link := ground_link(scene):
            links.append(link)
        if links:
            bag.write("/tf_static", stamp, transforms_message(factory, stamp, links), latched=True)

    def write(scene: Scene) -> None:
        nonlocal started
        if not started:
            write_latched(scene)
            started = True
        if pose := scene.frame.pose:
            link = pose_link(pose, scene.frame.frame_id, tree)
            bag.write(
                "/tf", scene.frame.stamp, transforms_message(factory, scene.frame.stamp, [link])
            )
        header = header_message(factory, scene.frame.stamp, scene.frame.frame_id)
        for topic, output in OUTPUTS.items():
            if (message := output.build(factory, header, scene)) is not None:
                bag.write(f"/{topic}", scene.frame.stamp, message)

    with create_bag(path, storage) as bag:
        yield write
