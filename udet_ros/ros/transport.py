"""Choosing the Fast DDS profile that carries large images."""

import importlib.metadata
import os
import shutil
from pathlib import Path

from udet_ros.utils.files import SHARE

PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
"""Up to Jazzy, and from Kilted."""

_NEEDED_SHARED_BYTES = 256 * 2**20


def profile_variable() -> str:
    """Return the variable that this ROS reads. Kilted, with rclpy 9, warns about the older one."""
    rclpy = next(iter(importlib.metadata.distributions(name="rclpy")), None)
    return PROFILE_VARIABLES[rclpy is not None and int(rclpy.version.partition(".")[0]) >= 9]


def choose_profile() -> tuple[Path | None, str]:
    """Return the shipped profile that this process should load, or None and why not."""
    environment = os.environ
    for variable in PROFILE_VARIABLES:
        if variable in environment:
            return None, f"{variable} is set to {environment[variable]!r}"
    if Path("DEFAULT_FASTRTPS_PROFILES.xml").exists():
        return None, "the working folder has a DEFAULT_FASTRTPS_PROFILES.xml"
    if not Path("/dev/shm").is_dir() or shutil.disk_usage("/dev/shm").free < _NEEDED_SHARED_BYTES:
        return None, "/dev/shm has under 256 MB free, so large images may be slow or lost"
    # A profile replaces the transports, so it must itself honour a limit to this computer.
    confined = environment.get("ROS_LOCALHOST_ONLY") == "1" or (
        environment.get("ROS_AUTOMATIC_DISCOVERY_RANGE") in ("LOCALHOST", "OFF")
        and not environment.get("ROS_STATIC_PEERS")
    )
    return SHARE / "config" / ("fastdds_loopback.xml" if confined else "fastdds.xml"), ""
