"""`udet export`."""

import logging
from pathlib import Path

from udet_ros.cli import options as shared
from udet_ros.settings import Settings
from udet_ros.utils.files import atomic_write, refuse_existing

_log = logging.getLogger(__name__)


def register(commands: shared.Commands) -> None:
    """Add the command."""
    parser = shared.add_command(commands, "export", run, "--size 1920 1080 --out udet.onnx")
    parser.add_argument("--out", type=Path, required=True, help="A new .onnx file.")
    parser.add_argument(
        "--size",
        type=int,
        nargs=2,
        default=[1242, 375],
        metavar=("WIDTH", "HEIGHT"),
        help="Of the camera's images, in pixels. Default: KITTI's.",
    )
    shared.add_detector(parser, ["pixel_budget"])


def run(options: shared.Options) -> None:
    """Write the network, its decoding and its heatmap as ONNX, checked against PyTorch."""
    from udet_ros.models.ssd.file import Model
    from udet_ros.structures.letterbox import Letterbox
    from udet_ros.utils.arrays import check_size

    refuse_existing(options.out)
    width, height = options.size
    check_size(width, height)
    settings = Settings.checked(shared.given_fields(options, Settings), "options")
    model = Model.load(options.model)
    magnification = model.header.architecture.magnification
    letterbox = Letterbox.fit(width, height, settings.pixel_budget, magnification)
    from udet_ros.models.ssd.export import export_onnx  # Slow, so the options are checked first.

    with atomic_write(options.out) as scratch:
        export_onnx(model, letterbox, scratch)
    sizes = *letterbox.content_size, *letterbox.input_size
    _log.info("wrote %s; scale images to %dx%d and pad them to %dx%d", options.out, *sizes)
