import numpy as np
import pytest
import torch
from support import SEEDS

from udet_ros import UdetError
from udet_ros.datasets.frames import LabelledFrame
from udet_ros.io.images import write_image
from udet_ros.models.ssd.architecture import Architecture
from udet_ros.models.ssd.file import Model
from udet_ros.models.ssd.network import Network
from udet_ros.structures.annotations import Annotations
from udet_ros.training import mosaics, tiles
from udet_ros.training.pruning import _eliminate, prune
from udet_ros.training.recipe import Recipe


@pytest.mark.parametrize("seed", SEEDS)
def test_elimination_drops_a_channel_that_the_others_explain(seed):
    torch.manual_seed(seed)
    inputs, weights = torch.randn(500, 6, 3).double(), torch.randn(4, 6, 3).double()
    inputs[:, 2] = inputs[:, 0].flip(1) - inputs[:, 5]
    refitted, kept = _eliminate(weights, inputs.flatten(1).T.cov(), torch.ones(4), 5)
    assert {1, 3, 4} < set(kept.tolist())
    torch.testing.assert_close(
        inputs[:, kept].flatten(1) @ refitted[:, kept].flatten(1).T,
        inputs.flatten(1) @ weights.flatten(1).T,
        atol=0.05,
        rtol=0,
    )


def test_a_pruned_network_fits_its_architecture_and_keeps_its_outputs(street):
    model, images = Model.load(), torch.from_numpy(street)[None, :256, :256].permute(0, 3, 1, 2)
    wide = model.header.architecture
    cuts = {"backbone.blocks.2.1.pw_exp.conv": 160, "towers.1.0.0": 56, "towers.2.0.0": 999}
    narrow = wide.model_copy(update={"channels": wide.channels | cuts})
    pruned, rebuilt = Network.of(model), Network(narrow).eval()
    prune(pruned, narrow, images.float())
    rebuilt.load_state_dict(pruned.state_dict())
    assert rebuilt.backbone.blocks[2][1].dw_mid.conv.weight.shape[0] == 160
    before, after = (net(images.float()).logits for net in (Network.of(model), rebuilt))
    assert (after - before).std() < 0.1 * before.std()


@pytest.mark.parametrize(
    "name", ["nothing", "heads.0", "backbone.bn1", "backbone.blocks.2.1.pw_proj.conv"]
)
def test_channels_that_cannot_be_cut_are_named(name):
    with pytest.raises(UdetError, match=name):
        Network(Architecture(channels={name: 8}))


def test_pasted_people_are_labelled_where_they_land(tmp_path, monkeypatch):
    for module, name in ((tiles, "recolour"), (mosaics, "shade"), (mosaics, "degrade")):
        monkeypatch.setattr(module, name, lambda image, _: image)
    image = np.zeros((400, 900, 3), np.uint8)
    image[150:230, 400:430] = 255
    write_image(tmp_path / "a.png", image)
    person = Annotations.flat(["Pedestrian"], np.array([400.0, 150, 430, 230]))
    frame = LabelledFrame(name="a", image=tmp_path / "a.png", objects=person)
    counts = []
    for pasted in (0, 3):
        samples, whites = mosaics.Mosaics([frame], Recipe(pasted=pasted)), []
        for canvas, labels in (samples[index] for index in range(30)):
            unlabelled = canvas[..., 0] > 200
            for (left, top, right, bottom), kind in zip(
                labels.boxes.round().int().tolist(), labels.classes, strict=True
            ):
                if kind != tiles.IGNORED:
                    whites.append((canvas[top:bottom, left:right] > 200).float().mean())
                unlabelled[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = False
            assert not unlabelled.any()
        assert np.median(whites) > 0.7
        counts.append(len(whites))
    assert counts[1] > counts[0] + 45
