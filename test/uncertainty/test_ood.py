import numpy as np
import pytest

from udet_ros import UdetError
from udet_ros.structures.calibration import FeatureStatistics
from udet_ros.structures.letterbox import Letterbox
from udet_ros.uncertainty.ood import OodDetector, View, local_contrast

OOD = OodDetector(FeatureStatistics(mean=(1, 2), whitening=((2, 0), (1, 1)), limit=5))


@pytest.mark.parametrize(
    ("features", "trust", "state"),
    [((1, 2), 1, "ok"), ((2.5, 4.5), 0.5, "ok"), ((4, 7), 1 / 17, "degraded")],
)
def test_trust_is_a_half_at_the_limit(features, trust, state):
    assert OOD(50, np.array(features)) == (pytest.approx(trust), state)


def test_features_of_another_model_are_refused():
    with pytest.raises(UdetError, match="has 2 scene features, and this model gives 3"):
        OOD(50, np.zeros(3))


def test_noise_and_vignetting_are_blind_but_a_dim_object_is_not():
    noise = np.random.default_rng(0).normal(0, 5, (300, 600, 3))
    image = (noise + np.linspace(30, 200, 600)[:, None]).astype(np.uint8)
    assert OOD(local_contrast(image), np.array([1, 2])) == (0, "blind")
    image[100:200, 200:400] += 30
    assert OOD(local_contrast(image), np.array([1, 2])) == (1, "ok")


@pytest.mark.parametrize(
    ("view", "state"),
    [(View(0.02, 0.1), "ok"), (View(0.14, 0), "degraded"), (View(0, 0.6), "degraded")],
)
def test_a_familiar_scene_is_degraded_if_blocked_or_inverted(view, state):
    assert OOD(50, np.array([1, 2]), view).state == state


def test_the_view_leaves_out_the_padding():
    blocked, inverted = np.full((2, 6, 12), -5.0)
    blocked[3:], inverted[:, :6] = 1, 1
    letterbox = Letterbox((384, 128), (192, 64), (192, 96))
    assert View.of({"blocked": blocked, "inverted": inverted}, letterbox) == (0.25, 0.5)
    assert View.of({"heatmap": blocked}, letterbox) is None
