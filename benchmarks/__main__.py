"""The benchmark command. Run it on an idle machine."""

import argparse
import importlib
import os
import platform
import sys
from pathlib import Path

PARTS = {
    "peers": "a KITTI frame, against other detectors",
    "inputs": "other sizes and contents, against the fastest YOLO",
    "stages": "where a frame's time goes, and what uncertainty and the scene add",
    "node": "latency, four cameras, start-up, memory and idle load (needs ROS)",
    "offline": "`udet detect` on a bag, and the data loading of training",
    "features": "tracks, lidar, the overlay and --onnx, through each interface (needs ROS)",
    "gpu": "the CUDA graph, against YOLO26n's",
    "soak": "four overloaded, faulty cameras for --minutes (needs ROS)",
    "tracking": "identities, against ByteTrack and against constant noise",
    "imported": "an ONNX detector: --onnx on --mixture, or else our cost on top of it",
    "losses": "train each box loss for --steps, and compare them",
}
SPEED = ["peers", "inputs", "stages", "node", "offline"]


def main() -> None:
    """Run the parts that are named, in turn."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        epilog="parts:\n" + "\n".join(f"  {name:<10}{text}" for name, text in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", default=SPEED, help=f"Default: {' '.join(SPEED)}.")
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("UDET_DATA"),
        required="UDET_DATA" not in os.environ,
        help="A folder with kitti/ and kitti_raw/. Default: $UDET_DATA.",
    )
    parser.add_argument("--minutes", type=float, default=20, help="Of the soak.")
    parser.add_argument("--steps", type=int, default=500, help="Of each run of `losses`.")
    parser.add_argument("--runs", type=Path, default="runs/losses", help="Where those are kept.")
    parser.add_argument("--onnx", type=Path, help="An Ultralytics export.")
    parser.add_argument("--mixture", type=Path, help="With calib and val splits, for `imported`.")
    parser.add_argument("--frames", type=int, default=1000, help="At most, of each set and split.")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for part in options.parts:
        print(f"\n## {part}: {PARTS[part]}", flush=True)
        importlib.import_module(f"benchmarks.{part}").run(options)
        sys.stdout.flush()


main()
