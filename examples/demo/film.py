"""A video and a picture from a bag of the node's outputs."""

from pathlib import Path

import numpy as np

from udet_ros.io.bag_reader import Bag
from udet_ros.io.frame_source import ReadErrors
from udet_ros.io.images import write_image
from udet_ros.io.video import VideoWriter
from udet_ros.messages.common import read_stamp
from udet_ros.messages.images import decode_message


def make_film(bag_path: Path, video_path: Path, still_path: Path) -> None:
    """Put each overlay beside its view from above. The picture is of the busiest frame."""
    bag = Bag(bag_path, ReadErrors())
    interests = {
        read_stamp(message.header): sum(found.score for found in message.detections)
        for _, message in bag.messages(["/uncertain_detections"])
    }
    views = {read_stamp(message.header): message for _, message in bag.messages(["/top_down"])}
    video, best, still = VideoWriter(video_path), -1.0, None
    for _, overlay in bag.messages(["/overlay"]):
        stamp, picture = read_stamp(overlay.header), decode_message(overlay)
        if views:
            nearest = min(views, key=lambda other: abs(other - stamp))
            picture = np.hstack([picture, decode_message(views[nearest])])
        video.write(picture, stamp)
        if interests.get(stamp, 0) > best:
            best, still = interests.get(stamp, 0), picture
    video.close()
    if still is not None:
        write_image(still_path, still)
