"""The `udet` command: dispatch, logging, signals and exit codes."""

import argparse
import logging
import os
import signal
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from udet_ros import __version__
from udet_ros.cli import calibrate, detect, doctor, evaluate, export, kitti2bag, live, select, train
from udet_ros.utils.errors import UdetError

_log = logging.getLogger(__name__)

FAILED, INTERRUPTED = 1, 130
_CLEAN_UP_S = 3
_EXTRAS = {
    "matplotlib": "train",
    "tensorboard": "train",
    "onnx": "export",
    "onnxruntime": "export",
    "onnxscript": "export",
}


def build_parser() -> argparse.ArgumentParser:
    """Build the parser. Commands import what they need when they run, so that this is quick."""
    parser = argparse.ArgumentParser(
        prog="udet",
        description="An object detector that estimates its own uncertainty.",
        epilog="`udet COMMAND --help` has examples. The exit code is 0 on success, 1 on failure "
        "or if input was lost, 2 for wrong usage and 130 if interrupted.",
    )
    parser.add_argument("--version", action="version", version=f"udet {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    for module in (detect, live, kitti2bag, train, calibrate, evaluate, select, export, doctor):
        module.register(commands)
    return parser


def run(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit code."""
    split = arguments.index("--ros-args") if "--ros-args" in arguments else len(arguments)
    options = build_parser().parse_args(arguments[:split])
    options.ros_args = arguments[split:]
    try:
        options.run(options)
    except ModuleNotFoundError as error:
        if extra := _EXTRAS.get(str(error.name).partition(".")[0]):
            _log.error(
                "%s is missing: run `pip install '.[%s]'` in the checkout", error.name, extra
            )
        else:
            _log.error("%s; `udet doctor` says how to mend that", error)
    except (UdetError, OSError) as error:
        _log.error("%s", error)
    else:
        return 0
    return FAILED


def main() -> NoReturn:
    """Run `sys.argv`, as a process."""
    logging.basicConfig(level=logging.ERROR, format="udet: %(message)s")
    logging.getLogger("udet_ros").setLevel(logging.INFO)
    quiet = {"OPENCV_LOG_LEVEL": "SILENT", "OPENCV_FFMPEG_LOGLEVEL": "-8"}
    for name, value in (quiet | {"HF_HUB_DISABLE_TELEMETRY": "1"}).items():
        os.environ.setdefault(name, value)
    interrupted_at: float | None = None

    def interrupt(*_: object) -> None:
        nonlocal interrupted_at
        # Under `ros2 launch`, Ctrl-C arrives twice, and the second would break the clean-up.
        if interrupted_at is None or time.monotonic() - interrupted_at > _CLEAN_UP_S:
            interrupted_at = time.monotonic()
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    try:
        code = run(sys.argv[1:])
    except BaseException:
        # Libraries wrap an interrupt in errors of their own.
        if interrupted_at is None:
            raise
        # Ctrl-C is the usual way to end the node and the player.
        code = 0 if sys.argv[1:2] in (["node"], ["play"]) else INTERRUPTED
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    sys.exit(code)
