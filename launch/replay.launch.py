"""Replay a bag, a KITTI drive, a video or a folder through the detector, and watch in RViz."""

from pathlib import Path

from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription, OpaqueFunction, Shutdown
from launch.conditions import IfCondition
from launch.events.process import ProcessExited
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from launch import Action, LaunchContext, LaunchDescription

SHARE = Path(__file__).parents[1]
PLAYER_OPTIONS = {
    "topic": "The image topic, if the bag has several cameras.",
    "calib": "A camera calibration, if the source has none.",
    "rate": "2 is twice as fast.",
    "fps": "The frame rate of a folder of images.",
}


def generate_launch_description() -> LaunchDescription:
    """Declare the arguments, which include those of detector.launch.py, and start all three."""
    return LaunchDescription(
        [
            DeclareLaunchArgument("source", description="The bag, drive, video or folder."),
            DeclareLaunchArgument("rviz", default_value="true", description="Open RViz."),
            DeclareLaunchArgument("loop", default_value="false", description="Play for ever."),
            # The player starts once the node subscribes, so a later compilation would lose frames.
            DeclareLaunchArgument(
                "warm_up_sizes",
                default_value="1242x375,1280x720,640x480",
                description="Image sizes to compile for before playing.",
            ),
            *(
                DeclareLaunchArgument(name, default_value="", description=text)
                for name, text in PLAYER_OPTIONS.items()
            ),
            IncludeLaunchDescription(
                PythonLaunchDescriptionSource(str(SHARE / "launch" / "detector.launch.py")),
                launch_arguments={"use_sim_time": "true"}.items(),
            ),
            OpaqueFunction(function=_player),
            Node(
                package="rviz2",
                executable="rviz2",
                namespace=LaunchConfiguration("namespace"),
                arguments=["-d", str(SHARE / "config" / "udet.rviz")],
                parameters=[{"use_sim_time": True}],
                condition=IfCondition(LaunchConfiguration("rviz")),
            ),
        ]
    )


def _player(context: LaunchContext) -> list[Node]:
    given = context.launch_configurations
    watching, looping = (
        IfCondition(LaunchConfiguration(name)).evaluate(context) for name in ("rviz", "loop")
    )
    flags = [f"--{name}={given[name]}" for name in PLAYER_OPTIONS if given[name]]
    if looping:
        flags.append("--loop")
    if given["image_transport"] == "compressed":
        flags.append("--compressed")

    def finished(event: ProcessExited, _context: LaunchContext) -> list[Action]:
        """RViz stays open after a replay that went well."""
        stay = context.is_shutdown or (watching and not event.returncode)
        return [] if stay else [Shutdown(reason="the player has stopped")]

    source = str(Path(given["source"]).expanduser().absolute())
    return [
        Node(
            package="udet_ros",
            executable="player",
            namespace=given["namespace"],
            arguments=[source, "--clock", "--wait=300", *flags],
            remappings=[("image", given["image"])],
            output="screen",
            on_exit=finished,
        )
    ]
