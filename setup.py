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
    version="0.2.0",
    description="A camera object detector with calibrated covariances and an uncertainty heatmap",
    license="Apache-2.0",
    python_requires=">=3.10",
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
    install_requires=[
        "lz4>=4",
        "mcap>=1.2",
        "numpy>=1.24",
        "opencv-python-headless>=4.8",
        "openvino>=2025.0; platform_machine in 'x86_64 AMD64'",
        "pillow>=10",
        "pydantic>=2.7",
        "pyyaml>=6",
        "rosbags>=0.11",
        "rosbags-image>=0.10",
        "safetensors>=0.4",
        "scipy>=1.11",
        "timm>=1.0.9",
        "torch>=2.6",
        "torchvision>=0.21",
        "tqdm>=4.66",
    ],
    extras_require={
        "train": ["jinja2>=3.1", "matplotlib>=3.8", "tensorboard>=2.16"],
        "export": ["onnx>=1.17", "onnxruntime>=1.20", "onnxscript>=0.3"],
        "benchmarks": [
            "udet_ros[train]",
            "lap>=0.5.12",
            "nncf>=2.14",
            "psutil>=5.9",
            "ultralytics>=8.4",
        ],
        "test": [
            "udet_ros[export,train]",
            "import-linter>=2.1",
            "mypy>=1.15",
            "psutil>=5.9",
            "pyroute2>=0.7",
            "pytest>=8,<9",
            "ruff>=0.11",
            "scipy-stubs",
            "types-psutil",
            "types-PyYAML",
            "types-tqdm",
        ],
    },
)
