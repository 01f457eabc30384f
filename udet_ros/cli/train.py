"""`udet train`."""

import logging
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from udet_ros.cli import options as shared
from udet_ros.cli.calibrate import calibrated
from udet_ros.settings import Settings
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import SHARE, read_yaml, refuse_existing

if TYPE_CHECKING:
    from udet_ros.models.ssd.file import Model
    from udet_ros.training.recipe import Recipe

_log = logging.getLogger(__name__)

_RECIPES = SHARE / "config" / "recipes"
_HELD_OUT = ("calib", "val")
_LOG_EVERY = 100


def register(commands: shared.Commands) -> None:
    """Add the command."""
    parser = shared.add_command(
        commands,
        "train",
        run,
        "--data kitti --out runs/first",
        "--data road.yaml --recipe road --fine-tune --out runs/road",
        "--data my_camera/data.yaml --fine-tune --out runs/mine",
        "--data kitti --recipe paper --set steps=2000 --out runs/paper",
    )
    shared.add_data(parser, "train")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="Repeat a command to resume in it."
    )
    names = ", ".join(sorted(path.stem for path in _RECIPES.glob("*.yaml")))
    parser.add_argument("--recipe", help=f"A YAML file, or one of: {names}.")
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="Change a recipe's field."
    )
    parser.add_argument("--steps", type=int, help="The same as --set steps=STEPS.")
    parser.add_argument(
        "--fine-tune",
        nargs="?",
        const="",
        metavar="MODEL",
        help="Start from a model file, or from a bundled model: default (if unnamed) or large.",
    )
    shared.add_fields(parser, Settings, ["device"])


def run(options: shared.Options) -> None:
    """Train a model, calibrate it if there is a calib split, and write DIR/model.safetensors."""
    from tqdm import tqdm

    from udet_ros.calibration.positions import fit_size_priors
    from udet_ros.datasets.frames import NoSuchSplitError
    from udet_ros.datasets.splits import read_split, refuse_overlap
    from udet_ros.models.ssd.file import Model
    from udet_ros.training.distributed import join_processes
    from udet_ros.training.loop import LossLog, train
    from udet_ros.utils.memory import keep_freed_memory

    target, checkpoint = options.out / "model.safetensors", options.out / "checkpoint.safetensors"
    refuse_existing(target)
    settings = Settings.checked(shared.given_fields(options, Settings), "options")
    split = read_split(options.data, options.split)
    for name in () if split.undivided else _HELD_OUT:
        with suppress(NoSuchSplitError):
            if name != options.split:
                held = read_split(options.data, name).drives
                refuse_overlap(split, options.split, held, f"the split {name}")
    start = None
    if options.fine_tune is not None:
        start = Model.load(Path(options.fine_tune) if options.fine_tune else None)
    recipe = _recipe(options, split.classes, start, checkpoint)
    keep_freed_memory()

    with join_processes(settings.device) as context, closing(LossLog(options.out)) as log:
        bar = tqdm(total=recipe.steps, unit="step", disable=None if context.is_main else True)

        def report(step: int, losses: dict[str, float]) -> None:
            if not context.is_main:
                return
            log.add(step, losses)
            bar.update(step - bar.n)
            if bar.disable and (step % _LOG_EVERY == 0 or step == recipe.steps):
                _log.info("step %d of %d: loss %.3f", step, recipe.steps, sum(losses.values()))

        model = train(split, recipe, checkpoint, context, report, start)
        bar.close()
    if not context.is_main:
        return
    try:
        if split.undivided:
            raise NoSuchSplitError(f"{options.data} has no splits")
        sizes = fit_size_priors([frame.objects for frame in split.frames], model.classes)
        model = calibrated(model, options.data, "calib", settings, sizes)
    except NoSuchSplitError as error:
        _log.warning("the model is not calibrated (%s); run `udet calibrate`", error)
    except UdetError as error:
        raise UdetError(f"the model is trained, but calibration failed: {error}") from error
    finally:
        model.save(target)
        _log.info("wrote %s", target)


def _recipe(
    options: shared.Options, classes: tuple[str, ...], start: "Model | None", checkpoint: Path
) -> "Recipe":
    import yaml

    from udet_ros.training.checkpoint import read_checkpoint
    from udet_ros.training.recipe import Recipe

    name = options.recipe or ("fine_tune" if start else "")
    shipped = _RECIPES / f"{name}.yaml"
    values = read_yaml(shipped if shipped.is_file() else Path(name)) if name else {}
    if checkpoint.exists():  # An upgrade may have changed the defaults, or the bundled model.
        base = read_checkpoint(checkpoint)[0]["recipe"]["architecture"]
    elif start:
        base = dict(start.header.architecture)
    else:
        base = {"maps": True, "coarse_pass": True}
    values["architecture"] = base | {"classes": classes} | (values.get("architecture") or {})
    for change in options.set:
        field, _, text = change.partition("=")
        target = values["architecture"] if field.startswith("architecture.") else values
        try:
            target[field.removeprefix("architecture.")] = yaml.safe_load(text)
        except yaml.YAMLError as error:
            raise UdetError(f"--set {change}: the value is not valid YAML") from error
    if options.steps is not None:
        values["steps"] = options.steps
    return Recipe.checked(values, name or "the recipe")
