import numpy as np

from udet_ros.scene.continuity import ContinuityCheck
from udet_ros.structures.camera import Frame

TENTH = 10**8


def follow(levels, stamps=None, frame_ids="a" * 99):
    check = ContinuityCheck()
    return [
        check(
            Frame(
                np.full((4, 4, 3), level, np.uint8),
                stamps[number] if stamps else (number + 1) * TENTH,
                frame_ids[number],
                arrival=(number + 50) * TENTH,
            ),
            (4, 4),
        )
        for number, level in enumerate(levels)
    ]


def test_a_live_picture_is_frozen_after_half_a_second_and_until_it_changes():
    frozen = [step.frozen for step in follow([1, 2, 3] + [4] * 7 + [5])]
    assert frozen == [False] * 8 + [True, True, False]


def test_looped_pictures_and_a_camera_that_is_read_twice_are_not_frozen():
    for levels in ([1] * 20, np.repeat(range(6), 8), np.repeat(range(20), 2)):
        assert not any(step.frozen for step in follow(levels))


def test_stamps_that_are_zero_stuck_or_coarse_give_way_to_arrival_times():
    for stamps in ([0] * 6, [7] * 6, [7, 7, 7, 8, 9, 9]):
        steps = follow(range(6), stamps)[1:]
        assert [step.time // TENTH for step in steps] == [51, 52, 53, 54, 55]
        assert all("arrival" in step.warning for step in steps)


def test_good_stamps_are_used_even_when_they_jump_back():
    steps = follow(range(4), [5, 6, 1, 2])
    assert [(step.time, step.warning) for step in steps] == [(5, ""), (6, ""), (1, ""), (2, "")]


def test_two_frame_ids_never_share_tracks():
    steps = follow(range(5), frame_ids="aabab")
    assert [step.new_view for step in steps] == [True, False, True, True, True]
    assert ["two cameras" in step.warning for step in steps] == [False, False, True, True, True]
