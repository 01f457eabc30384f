import numpy as np
import pytest
from support import SEEDS

from udet_ros.models.ssd.architecture import GREY, STRIDES
from udet_ros.structures.letterbox import Letterbox


@pytest.mark.parametrize(
    ("size", "magnification", "content", "padded"),
    [
        ((1242, 375), 1, (1242, 375), (1248, 384)),
        ((1242, 375), 1.4, (1760, 531), (1760, 544)),
        ((1920, 1080), 1, (910, 512), (928, 512)),
        ((720, 1280), 1, (512, 910), (512, 928)),
        ((333, 20), 1, (666, 40), (672, 96)),
    ],
)
def test_an_image_is_scaled_to_the_budget_and_padded(size, magnification, content, padded):
    letterbox = Letterbox.fit(*size, 384 * 1248, magnification)
    assert (letterbox.content_size, letterbox.input_size) == (content, padded)
    assert padded[0] % STRIDES[-1] == padded[1] % STRIDES[-1] == 0


@pytest.mark.parametrize("seed", SEEDS)
def test_one_aspect_ratio_has_one_input_size(seed):
    random = np.random.default_rng(seed)
    for width, height in [(1242, 375), *random.integers(400, 1500, (200, 2)).tolist()]:
        fits = [Letterbox.fit(width * times, height * times, 384 * 1248) for times in (1, 2, 3)]
        assert len({fit.input_size for fit in fits}) == 1
        assert all((np.array(fit.content_size) <= fit.input_size).all() for fit in fits)


def test_zoom_takes_the_content_back_to_the_image():
    assert Letterbox((300, 100), (100, 50), (128, 96)).zoom == (3, 2)


def test_placing_leaves_nothing_of_the_previous_frame():
    wanted = np.full((96, 128, 3), GREY, np.uint8)
    wanted[:50, :100] = 1, 2, 3
    input_buffer = np.full_like(wanted, 255)
    image = np.full((100, 200, 3), (1, 2, 3), np.uint8)
    Letterbox((200, 100), (100, 50), (128, 96)).place(image, input_buffer)
    np.testing.assert_array_equal(input_buffer, wanted)


def test_shrinking_averages_thin_lines_instead_of_skipping_them():
    image = np.zeros((400, 400, 3), np.uint8)
    image[:, ::4] = 200
    assert (Letterbox((400, 400), (100, 100), (128, 128)).resize(image) == 50).all()
