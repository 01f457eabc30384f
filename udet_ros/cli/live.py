"""`udet node` and `udet play`, the commands that need ROS."""

import importlib

from udet_ros.cli import options as shared
from udet_ros.utils.errors import UdetError

ROS_MODULES = {
    "rclpy": "source a ROS 2 installation, or run `make setup` in the checkout for one from wheels",
    "tf2_msgs.msg": "install ros-$ROS_DISTRO-tf2-msgs",
    "vision_msgs.msg": "install ros-$ROS_DISTRO-vision-msgs",
    "udet_ros.msg": "build with colcon, or pip install again with ROS sourced and "
    "--no-build-isolation",
}
"""What the node needs, and how to get each."""


def register(commands: shared.Commands) -> None:
    """Add the commands."""
    shared.add_command(
        commands,
        "node",
        run_node,
        "--ros-args -r image:=/front/image_raw -p camera_height:=1.4",
        "--ros-args --params-file detector.yaml",
    )
    parser = shared.add_command(
        commands,
        "play",
        run_player,
        "2011_09_26/2011_09_26_drive_0005_sync --loop",
        "drive.bag --clock --rate 0.5 --ros-args -r image:=/front/image_raw",
    )
    shared.add_source(parser)
    parser.add_argument("--rate", type=shared.positive, default=1.0, help="2 is twice as fast.")
    parser.add_argument("--loop", action="store_true", help="Start again at the end.")
    parser.add_argument("--clock", action="store_true", help="Publish /clock, for use_sim_time.")
    parser.add_argument("--compressed", action="store_true", help="Publish image/compressed.")
    parser.add_argument(
        "--wait",
        type=float,
        default=30,
        metavar="SECONDS",
        help="How long to wait for subscribers before playing. Default: %(default)s.",
    )
    parser.add_argument("--subscribers", type=int, default=1, help="How many to wait for.")


def require(module: str) -> None:
    """Raise, with the remedy, unless one of `ROS_MODULES` can be imported."""
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise UdetError(f"{module} is needed ({error}); {ROS_MODULES[module]}") from error


def run_node(options: shared.Options) -> None:
    """Run the ROS 2 node. Parameters and remappings follow --ros-args."""
    for module in ROS_MODULES:
        require(module)
    from udet_ros.ros import node

    node.run_node(options.ros_args)


def run_player(options: shared.Options) -> None:
    """Publish stored frames as the ROS 2 topics image and camera_info."""
    for module in ("rclpy", "tf2_msgs.msg"):
        require(module)
    from udet_ros.ros import player

    source = shared.load_source(options)
    playback = player.Playback(
        options.rate,
        options.loop,
        options.clock,
        options.compressed,
        options.wait,
        options.subscribers,
    )
    player.run_player(source, playback, options.ros_args)
    source.errors.check()
