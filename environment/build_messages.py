"""Build the messages that no wheel has, and ours, into the running virtual environment."""

import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

import yaml
from ament_build import install

ROOT = Path(__file__).resolve().parents[1]
PREFIX = Path(sys.prefix)

MANIFEST = """<package format="3">
  <name>{name}</name>
  <version>0.0.0</version>
  <description>The fields of the upstream package of this name.</description>
  <maintainer email="maintainers@udet-ros.invalid">udet_ros developers</maintainer>
  <license>Apache-2.0</license>
  <depend>geometry_msgs</depend>
  <depend>std_msgs</depend>
  <member_of_group>rosidl_interface_packages</member_of_group>
</package>
"""
BUILD = """cmake_minimum_required(VERSION 3.21)
project({name})
foreach(package ament_cmake rosidl_default_generators geometry_msgs std_msgs)
  find_package(${{package}} REQUIRED)
endforeach()
rosidl_generate_interfaces({name} {files} DEPENDENCIES geometry_msgs std_msgs)
ament_package()
"""


def write_package(folder: Path, messages: dict[str, list[str]]) -> Path:
    """Write an interface package, named as its folder, from each message's fields."""
    (folder / "msg").mkdir(parents=True)
    for message, fields in messages.items():
        (folder / "msg" / f"{message}.msg").write_text("\n".join(fields) + "\n")
    files = " ".join(f"msg/{message}.msg" for message in messages)
    (folder / "package.xml").write_text(MANIFEST.format(name=folder.name))
    (folder / "CMakeLists.txt").write_text(BUILD.format(name=folder.name, files=files))
    return folder


def main() -> None:
    """Build the three packages or, with `--upstream-only`, the first two."""
    missing = {
        "vision_msgs": yaml.safe_load((ROOT / "udet_ros/messages/vision_msgs.yaml").read_text()),
        "tf2_msgs": {"TFMessage": ["geometry_msgs/TransformStamped[] transforms"]},
    }
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for package, messages in missing.items():
            install(write_package(scratch / "src" / package, messages), scratch / package, PREFIX)
        if "--upstream-only" in sys.argv:
            return
        install(ROOT, scratch / "udet_ros", PREFIX, "-DUDET_PYTHON_FROM_PIP=ON")
    # The generator's empty __init__.py would hide the checkout, which pip installed as editable.
    generated = Path(sysconfig.get_path("purelib")) / "udet_ros"
    (generated / "__init__.py").unlink()
    shutil.rmtree(generated / "__pycache__", ignore_errors=True)
    for folder in ("config", "launch"):
        (PREFIX / "share/udet_ros" / folder).unlink(missing_ok=True)
        (PREFIX / "share/udet_ros" / folder).symlink_to(ROOT / folder)


if __name__ == "__main__":
    main()
