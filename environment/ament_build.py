"""Building an ament package with CMake, against a sourced ROS or one from wheels."""

import os
import subprocess
import sys
from pathlib import Path


def install(source: Path, build: Path, prefix: Path, *options: str) -> None:
    """Build and install a package. Its log is shown only if that fails."""
    print(f"building the messages of {build.name}", flush=True)
    search = os.environ.get("AMENT_PREFIX_PATH") or sys.prefix
    environment = os.environ | {
        "AMENT_PREFIX_PATH": search,
        "CMAKE_PREFIX_PATH": search,
        "PATH": f"{Path(sys.prefix) / 'bin'}{os.pathsep}{os.environ['PATH']}",
    }
    settings = [
        "-DBUILD_TESTING=OFF",
        f"-DCMAKE_INSTALL_PREFIX={prefix}",
        f"-DCMAKE_PROJECT_INCLUDE={Path(__file__).resolve().with_name('wheel_includes.cmake')}",
        f"-DPython3_EXECUTABLE={sys.executable}",
    ]
    for arguments in (
        ["-S", str(source), "-B", str(build), *settings, *options],
        ["--build", str(build), "--target", "install", "--parallel", str(os.cpu_count())],
    ):
        step = subprocess.run(
            ["cmake", *arguments], env=environment, capture_output=True, text=True, check=False
        )
        if step.returncode:
            sys.exit(f"{step.stdout}{step.stderr}\nbuilding {build.name} failed")
