import numpy as np
from support import detections_of, result_of

from udet_ros.io.results import scene_record
from udet_ros.pipeline import Pipeline
from udet_ros.structures.camera import Frame


def test_a_record_has_what_is_known_and_nothing_else(detector):
    frame = Frame(np.zeros((375, 1242, 3), np.uint8), stamp=5, name="first")
    result = result_of(detections_of([300, 185, 400, 245], deviation=4, class_id=3))
    assert scene_record(Pipeline(detector).build_scene(frame, result)) == {
        "frame": "first",
        "stamp": 5,
        "state": "ok",
        "trust": 0.9,
        "calibrated": True,
        "confidence": 0.99,
        "outer_boxes_calibrated": True,
        "detections": [
            {
                "label": "Pedestrian",
                "score": 0.9,
                "box": [300, 185, 400, 245],
                "box_covariance": (16 * np.eye(4)).ravel().tolist(),
                "outer_box": [288, 173, 412, 257],
                "class_variance": 0.01,
                "class_probability": 0.9,
                "support": 1,
                "track_id": 1,
            }
        ],
        "fixed_frame": None,
        "tracks": [],
    }
