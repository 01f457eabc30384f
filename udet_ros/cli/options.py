"""Arguments that several commands share."""

import argparse
import math
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from udet_ros.settings import Settings
from udet_ros.utils.schema import Schema

if TYPE_CHECKING:
    from udet_ros.detector import Detector
    from udet_ros.io.frame_source import Source

type Commands = "argparse._SubParsersAction[argparse.ArgumentParser]"
Options = argparse.Namespace


def add_command(
    commands: Commands, name: str, run: Callable[[Options], None], *examples: str
) -> argparse.ArgumentParser:
    """Add a command, which `run`'s docstring describes."""
    parser = commands.add_parser(
        name,
        help=run.__doc__,
        description=run.__doc__,
        epilog="examples:\n" + "\n".join(f"  udet {name} {example}" for example in examples),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=run)
    return parser


def positive(text: str) -> float:
    """Parse a finite number above zero."""
    if not 0 < float(text) < math.inf:
        raise ValueError
    return float(text)


def add_fields(
    parser: argparse.ArgumentParser, schema: type[Schema], only: Collection[str] = ()
) -> None:
    """Add a flag for each of a schema's fields, or for some. The schema checks the values."""
    for name, field in schema.model_fields.items():
        if name in only or not only:
            default = "" if field.default == "" else f" Default: {field.default}."
            flag = f"--{name.replace('_', '-')}"
            parser.add_argument(flag, metavar="VALUE", help=f"{field.description}{default}")


def given_fields(options: Options, schema: type[Schema]) -> dict[str, Any]:
    """Return those of a schema's flags that were given."""
    values = {name: getattr(options, name, None) for name in schema.model_fields}
    return {name: value for name, value in values.items() if value is not None}


def add_detector(parser: argparse.ArgumentParser, only: Collection[str] = ()) -> None:
    """Add `--model` and the detector's settings."""
    parser.add_argument(
        "--model",
        type=Path,
        help="default, large, a model file, or your own ONNX detector, its YAML or its "
        "calibration.",
    )
    add_fields(parser, Settings, only)


def load_detector(options: Options) -> "Detector":
    """Load what `add_detector`'s flags name."""
    from udet_ros.detector import Detector

    return Detector.load(options.model, **given_fields(options, Settings))


def add_source(parser: argparse.ArgumentParser) -> None:
    """Add SOURCE and the flags that say how to read it."""
    parser.add_argument(
        "source",
        type=Path,
        metavar="SOURCE",
        help="An image, a folder of images, a video, a KITTI raw drive, or a ROS 1 or ROS 2 bag.",
    )
    parser.add_argument("--topic", help="The image topic, if a bag has several cameras.")
    parser.add_argument(
        "--fps", type=positive, help="A folder's frame rate. Without it, objects are not tracked."
    )
    parser.add_argument(
        "--calib",
        type=Path,
        help="A ROS, OpenCV, Kalibr or KITTI calibration file, or KITTI's folder of them, for "
        "positions in metres. Drives and bags bring their own.",
    )
    parser.add_argument(
        "--points",
        type=Path,
        metavar="DIR",
        help="KITTI's velodyne/, with a NAME.bin for each image. It needs KITTI's --calib.",
    )


def load_source(options: Options, fixed_frame: str = "") -> "Source":
    """Open what `add_source`'s arguments name."""
    from udet_ros.io.sources import open_source

    return open_source(
        options.source,
        topic=options.topic,
        fps=options.fps,
        calib=options.calib,
        points=options.points,
        fixed_frame=fixed_frame,
    )


def add_storage(parser: argparse.ArgumentParser) -> None:
    """Add `--storage`."""
    parser.add_argument(
        "--storage",
        choices=["mcap", "sqlite3"],
        default="mcap",
        help="Of the bag that is written. Humble needs sqlite3.",
    )


def add_data(parser: argparse.ArgumentParser, split: str, *, required: bool = True) -> None:
    """Add `--data` and `--split`."""
    parser.add_argument(
        "--data",
        type=Path,
        required=required,
        help="Labelled frames: a KITTI, BDD100K, YOLO or COCO folder; a data.yaml or COCO file; or "
        "a mixture's YAML.",
    )
    parser.add_argument("--split", default=split, help="Default: %(default)s.")


def progress[Item](items: Iterable[Item], title: str, total: int | None = None) -> Iterable[Item]:
    """Show a progress bar, if standard error is a terminal."""
    from tqdm import tqdm

    return tqdm(items, title, total, leave=False, disable=None, unit="frame")
