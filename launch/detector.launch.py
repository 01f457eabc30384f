"""The detector, on a vehicle."""

from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchContext, LaunchDescription

SHORTCUTS = {
    "model": str,
    "cameras": str,
    "image_transport": str,
    "warm_up_sizes": str,
    "device": str,
    "method": str,
    "min_score": float,
    "confidence": float,
    "mask": str,
    "camera_height": float,
    "camera_pitch": float,
    "fixed_frame": str,
}
"""Parameters that are also launch arguments. Their defaults stay with the node."""


def generate_launch_description() -> LaunchDescription:
    """Declare the arguments and start the node."""
    return LaunchDescription(
        [
            DeclareLaunchArgument("image", default_value="image", description="The camera topic."),
            DeclareLaunchArgument("points", default_value="points", description="A lidar's topic."),
            DeclareLaunchArgument("depth", default_value="depth", description="Registered depth."),
            DeclareLaunchArgument("namespace", default_value="", description="Of the node."),
            DeclareLaunchArgument("params_file", default_value="", description="Parameter YAML."),
            DeclareLaunchArgument("use_sim_time", default_value="", description="Follow /clock."),
            *(
                DeclareLaunchArgument(name, default_value="", description="The node's parameter.")
                for name in SHORTCUTS
            ),
            OpaqueFunction(function=_node),
        ]
    )


def _node(context: LaunchContext) -> list[Node]:
    given = context.launch_configurations
    kinds = SHORTCUTS | {"use_sim_time": lambda text: text.lower() in ("true", "1")}
    values = {name: kind(given[name]) for name, kind in kinds.items() if given[name]}
    # Without a stated type, launch would read text such as a path as YAML.
    typed = {name: ParameterValue(value, value_type=type(value)) for name, value in values.items()}
    return [
        Node(
            package="udet_ros",
            executable="detector_node",
            name="udet",
            namespace=given["namespace"],
            parameters=[part for part in (given["params_file"], typed) if part],
            remappings=[(topic, given[topic]) for topic in ("image", "points", "depth")],
            output="screen",
            on_exit=_stop,
        )
    ]


def _stop(_event: object, context: LaunchContext) -> list[Shutdown]:
    return [] if context.is_shutdown else [Shutdown(reason="the detector has stopped")]
