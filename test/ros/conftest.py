import pytest

from benchmarks.rig import Rig, loopback_ros


@pytest.fixture(scope="package", autouse=True)
def ros():
    with loopback_ros():
        yield


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig
