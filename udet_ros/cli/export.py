"""`udet export`."""

import logging
from pathlib import Path

from udet_ros.cli import options as shared
from udet_ros.files import refuse_existing, staged
from udet_ros.settings import Settings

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
    from udet_ros.arrays import check_size
    from udet_ros.model.file import Model
    from udet_ros.runtime.onnx_export import export_onnx
    from udet_ros.runtime.scaling import Scaling

    refuse_existing(options.out)
    width, height = options.size
    check_size(width, height)
    settings = Settings.checked(shared.given_fields(options, Settings), "options")
    model = Model.load(options.model)
    magnification = model.header.architecture.magnification
    scaling = Scaling.fit(width, height, settings.pixel_budget, magnification)
    with staged(options.out) as scratch:
        export_onnx(model, scaling, scratch)
    sizes = *scaling.content_size, *scaling.input_size
    _log.info("wrote %s; scale images to %dx%d and pad them to %dx%d", options.out, *sizes)
