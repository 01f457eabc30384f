"""The Python package. colcon does not read this file; it builds from CMakeLists.txt."""

import importlib.util
import runpy
import shutil
import tempfile
from pathlib import Path

from setuptools import Distribution, find_packages, setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
HAS_ROS = importlib.util.find_spec("rosidl_adapter") is not None
"""Only without build isolation. Otherwise pip gives the library and the offline commands."""

PRELOAD = """
import ctypes as _ctypes
import pathlib as _pathlib

# ROS opens these by name, and this folder is not on the library path.
for _library in _pathlib.Path(__file__).parents[1].glob("libudet_ros__*.so"):
    _ctypes.CDLL(str(_library))
"""


class BuildWithMessages(build_py):
    """Adds `udet_ros.msg`, from the same CMake build that colcon runs."""

    def run(self) -> None:
        """Build the Python files, and then the messages."""
        super().run()
        if not HAS_ROS or self.editable_mode:
            return
        install = runpy.run_path(str(ROOT / "environment/ament_build.py"))["install"]
        package = Path(self.build_lib) / "udet_ros"
        with tempfile.TemporaryDirectory() as name:
            prefix, options = (
                Path(name),
                ["-DUDET_PYTHON_FROM_PIP=ON", "-DCMAKE_INSTALL_RPATH=$ORIGIN"],
            )
            install(ROOT, prefix / "udet_ros", prefix, *options)
            (generated,) = prefix.glob("**/*-packages/udet_ros")
            shutil.copytree(generated / "msg", package / "msg", dirs_exist_ok=True)
            for library in (*generated.glob("*.so"), *prefix.glob("lib/*.so")):
                shutil.copy(library, package)
        with (package / "msg/__init__.py").open("a") as file:
            file.write(PRELOAD)


class Platform(Distribution):
    """A wheel with compiled messages suits only its own platform."""

    def has_ext_modules(self) -> bool:
        """Tell whether there are any."""
        return HAS_ROS


setup(
    cmdclass={"build_py": BuildWithMessages},
    distclass=Platform,
    name="udet_ros",
    version="0.3.0",
    description="A camera object detector with calibrated covariances and an uncertainty heatmap",
    license="Apache-2.0",
    python_requires=">=3.12",
    package_dir={"": "."},  # With this, an editable install puts the checkout on the path.
    packages=find_packages(include=["udet_ros*"]),
    package_data={
        "udet_ros": ["py.typed", "models/ssd/*.safetensors", "messages/*.yaml", "evaluation/*.html"]
    },
    data_files=[
        (f"share/udet_ros/{folder}", [str(path) for path in Path(folder).glob("*.*")])
        for folder in ("config", "config/recipes", "launch", "msg")
    ],
    entry_points={"console_scripts": ["udet = udet_ros.cli.main:main"]},
    # Floors are versions that have been run. Jazzy's NumPy 1.26 holds back OpenCV and SciPy.
    install_requires=[
        "lz4>=4.4",
        "mcap>=1.7",
        "zstandard>=0.25",
        "numpy>=1.26",
        "onnx>=1.24",
        # For ONNX Runtime, which is not asked for here: on a Jetson it would replace NVIDIA's.
        "onnxscript>=0.7; platform_machine == 'aarch64'",
        "opencv-python-headless>=4.11",
        "openvino>=2026.5; platform_machine in 'x86_64 AMD64'",
        "pillow>=13.1",
        "pydantic>=2.14",
        "pyyaml>=6.0",
        "rosbags>=0.11.11",
        "rosbags-image>=0.10.4",
        "safetensors>=0.8",
        "scipy>=1.17",
        "timm>=1.1",
        "torch>=2.11; platform_machine != 'aarch64'",
        "torchvision>=0.26; platform_machine != 'aarch64'",
        # A Jetson has NVIDIA's pre-release builds. Under a higher floor, pip would replace them
        # with builds that cannot use its GPU.
        "torch>=2.5.0a0; platform_machine == 'aarch64'",
        "torchvision>=0.20.0a0; platform_machine == 'aarch64'",
        "tqdm>=4.70",
    ],
    extras_require={
        "train": ["jinja2>=3.1", "matplotlib>=3.11", "tensorboard>=2.22"],
        "export": [
            # It has no build for 3.15.
            "onnxruntime>=1.32; python_version < '3.15' and platform_machine != 'aarch64'",
            "onnxscript>=0.7",
        ],
        "benchmarks": [
            "udet_ros[train]",
            "lap>=0.5.14",
            "nncf>=3.5",
            "psutil>=7.2",
            "ultralytics>=8.4.190",
        ],
        "test": [
            "udet_ros[export,train]",
            "import-linter>=2.18",
            "mypy>=2.5",
            "psutil>=7.2",
            "pyroute2>=0.9",
            "pytest>=8.4",  # Not 9, under which the launch_testing of ROS 2 Jazzy does not load.
            "pytest-xdist>=3.9",
            "ruff>=0.17",
            "scipy-stubs",
            "types-psutil",
            "types-PyYAML",
            "types-tqdm",
        ],
    },
)
