import pytest
import torch
from support import SEEDS

from udet_ros import UdetError
from udet_ros.models.ssd.architecture import Architecture
from udet_ros.models.ssd.file import Model
from udet_ros.models.ssd.network import Network
from udet_ros.training.initialization import _eliminate, prune, transfer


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
    cuts = {"backbone.blocks.2.1.pw_exp.conv": 160, "towers.1.0.0": 46, "towers.2.0.0": 999}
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


def test_transfer_keeps_the_outputs_of_classes_that_stay():
    model, images = Model.load(), torch.rand(1, 3, 96, 96) * 255
    network = Network(
        model.header.architecture.model_copy(update={"classes": ("cone", "pedestrian")})
    )
    network.eval()
    transfer(model, network)
    old, new = Network.of(model)(images), network(images)
    torch.testing.assert_close(new.logits[:, 1:], old.logits[:, [3, -1]])
    torch.testing.assert_close(new.logit_log_variances[:, 1:], old.logit_log_variances[:, [3, -1]])
    torch.testing.assert_close(new[2:], old[2:])
