import numpy as np
import pytest
from support import SEEDS

from udet_ros.evaluation.corruptions import HIDDEN_SHARES, MODERATE, SEVERE, VIEW_FAULTS

ALL = MODERATE | SEVERE | VIEW_FAULTS


def speckles(seed=0, size=(120, 200)):
    return np.random.default_rng(seed).integers(40, 200, (*size, 3), dtype=np.uint8)


@pytest.mark.parametrize("size", [(120, 200), (200, 30)])
@pytest.mark.parametrize("name", ALL)
def test_a_corruption_repeats_and_leaves_its_input_alone(name, size):
    image = speckles(size=size)
    corrupted = ALL[name](image)
    assert (corrupted.shape, corrupted.dtype) == (image.shape, image.dtype)
    assert (corrupted != image).mean() > 0.1
    np.testing.assert_array_equal(image, speckles(size=size))
    np.testing.assert_array_equal(corrupted, ALL[name](image))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ["mud", "smear", "glare"])
def test_a_blockage_wipes_out_the_detail_of_its_share_of_the_view(name, seed):
    green = VIEW_FAULTS[name](speckles(seed))[..., 1].astype(float)
    flat = np.abs(np.diff(green, 2)).reshape(40, 3, 66, 3).max(axis=(1, 3)) < 15
    assert 0.8 * HIDDEN_SHARES[0] < flat.mean() < 1.3 * HIDDEN_SHARES[1]


def test_upside_down_is_a_half_turn_and_no_mirror():
    np.testing.assert_array_equal(VIEW_FAULTS["upside down"](speckles()), speckles()[::-1, ::-1])
