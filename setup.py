"""The Python package. colcon does not read this file; it builds from CMakeLists.txt."""

from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="udet_ros",
    version="0.1.0",
    description="A camera object detector with calibrated covariances and an uncertainty heatmap",
    license="Apache-2.0",
    python_requires=">=3.10",
    package_dir={"": "."},  # With this, an editable install puts the checkout on the path.
    packages=find_packages(include=["udet_ros*"]),
    package_data={
        "udet_ros": ["py.typed", "model/*.safetensors", "messages/*.yaml", "evaluation/*.html"]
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
        "benchmarks": ["udet_ros[train]", "nncf>=2.14", "psutil>=5.9", "ultralytics>=8.4"],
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
