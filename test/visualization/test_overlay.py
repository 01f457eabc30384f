from dataclasses import replace

import numpy as np
import pytest
from support import detections_of, result_of

from udet_ros.visualization.overlay import draw_overlay
from udet_ros.visualization.style import class_colour

GREY = np.full((375, 1242, 3), 100, np.uint8)


def change(detections, **fields):
    """Return how far each pixel is from the overlay of an empty frame."""
    empty, result = result_of(detections[:0]), replace(result_of(detections), **fields)
    return np.abs(draw_overlay(GREY, result).astype(int) - draw_overlay(GREY, empty)).max(axis=2)


def test_a_confident_box_is_shaded_to_its_outer_box_and_a_weak_one_is_a_faint_line():
    sure, weak = (change(detections_of([400, 150, 500, 250], 4, score=s)) for s in (0.9, 0.1))
    assert np.flatnonzero(sure[200]).tolist() == [*range(388, 402), *range(499, 512)]
    assert np.flatnonzero(weak[200]).tolist() == [400, 499]
    assert weak.max() < sure[200, 400] / 4
    assert not weak[:150].any()


def test_an_outer_box_does_not_tint_another_object_and_a_distant_one_has_no_label():
    changed = change(detections_of([[400, 150, 500, 250], [505, 190, 525, 210]], [12, 0.1]))
    assert changed[230, 515]
    assert not changed[193:208, 508:523].any()
    assert not change(detections_of([505, 190, 525, 210], 0.1))[:189].any()


def test_labels_take_the_other_side_of_their_box_and_then_give_way():
    boxes = [[400, 150, 410, 250], [404, 151, 414, 250], [408, 152, 418, 250]]
    picture = draw_overlay(GREY, result_of(detections_of(boxes, class_id=[0, 1, 2])))
    labelled = [
        np.flatnonzero((picture[:, 425:] == class_colour(n)).all(axis=2).any(axis=1))
        for n in range(3)
    ]
    assert labelled[0].max() == 150
    assert labelled[1].min() == 250
    assert not len(labelled[2])


def test_only_a_likely_miss_is_tinted():
    miss_map = np.full((94, 311), 0.05, np.float32)
    miss_map[50:60, 100:110] = 0.6
    rows, columns = np.nonzero(change(detections_of([]), miss_map=miss_map))
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == pytest.approx(
        (200, 239, 400, 439), abs=4
    )


def test_without_a_miss_map_the_heatmap_is_shown_on_a_fixed_scale():
    result = replace(result_of(detections_of([])), miss_map=None)
    result.heatmap[50:, 200:] = 0.01
    mild = draw_overlay(GREY, result)[300, 1000]
    result.heatmap[:20, 200:] = 0.25
    assert draw_overlay(GREY, result)[300, 1000].tolist() == mild.tolist() != [100] * 3
