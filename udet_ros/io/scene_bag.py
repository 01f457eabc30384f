"""Scenes as a bag of the node's topics."""

from collections.abc import Sequence

from udet_ros.io.bag_writer import BagWriter
from udet_ros.messages.common import header_message, transforms_message
from udet_ros.messages.detections import label_info
from udet_ros.messages.outputs import OUTPUTS, ground_link
from udet_ros.messages.stored import StoredTypes
from udet_ros.pipeline import Scene
from udet_ros.structures.transforms import Transform


class SceneRecorder:
    """Writes each scene at its frame's stamp."""

    def __init__(self, bag: BagWriter, transforms: Sequence[Transform], min_score: float) -> None:
        self._bag, self._transforms, self._min_score = bag, transforms, min_score
        self._started = False

    def __call__(self, scene: Scene) -> None:
        """Write one scene. The first also writes the latched topics."""
        types, stamp = StoredTypes(), scene.frame.stamp
        header = header_message(types, stamp, scene.frame.frame_id)
        if not self._started:
            self._started = True
            labels = label_info(types, scene.result.classes, self._min_score)
            self._bag.write("/label_info", stamp, labels, latched=True)
            if links := [*self._transforms, *filter(None, [ground_link(scene.frame)])]:
                tree = transforms_message(types, stamp, links)
                self._bag.write("/tf_static", stamp, tree, latched=True)
        for topic, output in OUTPUTS.items():
            if (message := output.build(types, header, scene)) is not None:
                self._bag.write(f"/{topic}", stamp, message)
