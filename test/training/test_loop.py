import hashlib
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import TINY, detections_of, udet, write_kitti
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from udet_ros import Detector
from udet_ros.datasets.splits import read_split
from udet_ros.datasets.yolo import write_example, write_manifest
from udet_ros.models.ssd.architecture import Architecture
from udet_ros.models.ssd.file import Header, Model
from udet_ros.models.ssd.network import Network, as_numpy
from udet_ros.training import loop
from udet_ros.training.checkpoint import read_checkpoint
from udet_ros.training.distributed import DistributedContext
from udet_ros.training.mosaics import Batch
from udet_ros.training.recipe import Recipe
from udet_ros.utils.files import SHARE, read_yaml
from udet_ros.utils.tensor_files import write_tensors

SMALL = {"pretrained": False, "crop_height": 128, "crop_width": 128, "batch_size": 2}


@pytest.fixture
def squares(tmp_path):
    return write_kitti(tmp_path / "data", {"train": list("12345678")})


def train(data, out, *options):
    return udet("train", "--data", data, "--out", out, "--device=cpu", *TINY, *options)


def losses(run):
    log = EventAccumulator(str(run / "tensorboard")).Reload()
    return np.sum([[e.value for e in log.Scalars(tag)] for tag in log.Tags()["scalars"]], axis=0)


def test_training_learns_and_logs(squares, tmp_path, caplog):
    assert train(squares, tmp_path / "run", "--steps=120", "--set=frozen=[]") == 0
    history = losses(tmp_path / "run")
    assert history[-20:].mean() < 0.7 * history[:20].mean()
    assert "not calibrated" in caplog.text
    assert train(squares, tmp_path / "run") == 1
    assert "already exists" in caplog.text


@pytest.mark.parametrize("loss", ["smooth_l1", "eq1", "eq2", "laplace_nll", "laplace_kl"])
def test_every_box_loss_gives_a_model_that_runs(squares, tmp_path, street, loss):
    variances = f"--set=architecture.variances={loss != 'smooth_l1'}"
    assert train(squares, tmp_path, "--steps=2", f"--set=box_loss={loss}", variances) == 0
    result = Detector.load(tmp_path / "model.safetensors", backend="torch", pixel_budget=40_000)(
        street
    )
    assert result.method == ("redundancy" if loss == "smooth_l1" else "fused")


def test_the_papers_recipe_trains_and_runs(squares, tmp_path, street):
    assert train(squares, tmp_path, "--recipe=paper", "--steps=3") == 0
    detector = Detector.load(tmp_path / "model.safetensors", pixel_budget=40_000)
    assert detector.provenance["recipe"]["architecture"]["backbone"].startswith("inception_v3")
    assert np.isfinite(detector(street).heatmap).all()


@pytest.mark.parametrize(
    "path", sorted(SHARE.glob("config/recipes/*.yaml")), ids=lambda path: path.stem
)
def test_shipped_recipes_are_valid(path):
    assert Recipe.checked(read_yaml(path), path) != Recipe()


def test_an_interrupted_run_resumes_to_the_same_weights(squares, tmp_path, monkeypatch, caplog):
    def interrupt(step, _):
        if step == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "_CHECKPOINT_EVERY_S", 0)
    recipe = Recipe(steps=6, architecture=Architecture(maps=True), **SMALL)
    arguments = read_split(squares, "train"), recipe
    with pytest.raises(KeyboardInterrupt):
        loop.train(
            *arguments,
            tmp_path / "a/checkpoint.safetensors",
            DistributedContext(torch.device("cpu")),
            interrupt,
        )
    assert train(squares, tmp_path / "a", "--steps=7") == 1
    assert "other steps" in caplog.text
    assert (
        train(squares, tmp_path / "a", "--steps=6")
        == train(squares, tmp_path / "b", "--steps=6")
        == 0
    )
    resumed, straight = (Model.load(tmp_path / name / "model.safetensors") for name in "ab")
    assert len(losses(tmp_path / "a")) == 3
    for name, weight in straight.weights.items():
        np.testing.assert_allclose(resumed.weights[name], weight, atol=1e-5)


@pytest.mark.parametrize(
    ("version", "digest", "newer_fields"),
    [
        (
            1,
            "5228362704d96a54787426387b2a826792751c0457214f2fb0af811ab80b6adc",
            ["pasted", "drop_path", "backbone_rate", "close_ups", "blocked", "inverted"],
        ),
        (
            2,
            "e7ff9c791654aea2d3e98abd55c61c2896931ab63ce5b96fc6e7352974b3a967",
            ["close_ups", "blocked", "inverted"],
        ),
    ],
)
def test_a_fine_tuning_run_of_an_earlier_format_resumes(
    squares, tmp_path, monkeypatch, version, digest, newer_fields
):
    """It began from a bundled model that has since been replaced."""

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "_CHECKPOINT_EVERY_S", 0)
    former = Model(
        Header(architecture=Architecture()), as_numpy(Network(Architecture()).state_dict())
    )
    path, split = tmp_path / "checkpoint.safetensors", read_split(squares, "train")
    recipe = Recipe.checked(
        read_yaml(SHARE / "config/recipes/fine_tune.yaml") | SMALL | {"steps": 3}, "recipe"
    )
    with pytest.raises(KeyboardInterrupt):
        loop.train(split, recipe, path, DistributedContext(torch.device("cpu")), interrupt, former)
    header, tensors = read_checkpoint(path)
    stored = {name: value for name, value in header["recipe"].items() if name not in newer_fields}
    del stored["architecture"]["maps"], stored["architecture"]["tower_kernels"]
    frames = hashlib.sha256(f"1 2 3 4 5 6 7 8 {digest}".encode()).hexdigest()
    write_tensors(path, "checkpoint", version, {"recipe": stored, "frames": frames}, tensors)

    assert train(squares, tmp_path, "--fine-tune", "--steps=3") == 0
    resumed = Model.load(tmp_path / "model.safetensors").header
    assert len(losses(tmp_path)) == 2
    assert resumed.architecture == Architecture()
    assert resumed.provenance["fine_tuned_from"] == digest


def test_two_processes_train_one_model(squares, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    options = [
        "--data",
        squares,
        "--out",
        tmp_path,
        "--steps=4",
        "--device=cpu",
        *TINY,
        "--set=batch_size=4",
    ]
    subprocess.run(
        [*torchrun, *local, "-m", "udet_ros", "train", *options], check=True, timeout=240
    )
    assert len(losses(tmp_path)) == 4
    assert Model.load(tmp_path / "model.safetensors").header.provenance["recipe"]["batch_size"] == 4


def test_each_process_takes_its_own_share_of_every_batch():
    recipe, cpu = Recipe(steps=3, **SMALL | {"batch_size": 4}), torch.device("cpu")
    numbered = [Batch(*[torch.tensor([number])] * len(Batch._fields)) for number in range(99)]
    shares = [
        [
            b.images.tolist()
            for b in loop._batches(numbered, recipe, 1, DistributedContext(cpu, rank, 2))
        ]
        for rank in (0, 1)
    ]
    assert shares == [[[4, 6], [8, 10]], [[5, 7], [9, 11]]]


def test_overlapping_splits_are_refused(tmp_path, caplog):
    data = write_kitti(tmp_path / "data", {"train": ["000001"], "val": ["000002"]})
    (data / "ImageSets/drives.csv").write_text("id,raw_drive\n1,same\n2,same\n")
    assert train(data, tmp_path / "run") == 1
    assert "overlaps the split val" in caplog.text


def test_a_failed_calibration_fails_the_command_and_keeps_the_model(tmp_path, caplog):
    data = write_kitti(tmp_path / "data", {"train": ["1"], "calib": ["2"]})
    assert train(data, tmp_path / "run", "--steps=2") == 1
    assert "calibration failed: too few frames" in caplog.text
    assert Model.load(tmp_path / "run/model.safetensors").header.provenance["training_frames"] == 1


def test_fine_tuning_on_a_users_classes_is_one_command(tmp_path, street):
    write_manifest(tmp_path / "mine", ["car", "cone"])
    write_example(tmp_path / "mine", "a", street, detections_of([20, 20, 60, 90], class_id=1))
    assert train(tmp_path / "mine/data.yaml", tmp_path / "run", "--fine-tune", "--steps=2") == 0
    detector = Detector.load(tmp_path / "run/model.safetensors", backend="torch")
    assert (detector.model.classes, detector(street).labels[0]) == (("car", "cone"), "car")
    assert list(detector.calibration.size_priors) == ["car"]
