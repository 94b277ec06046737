"""The `spid_camera` fixture. pytest loads this wherever spid is installed, so it imports the daemon only on use."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from spid.testing import SimulatedCamera


def pytest_configure(config: pytest.Config) -> None:
    """Declare the marker."""
    config.addinivalue_line("markers", "spid_camera(scene, **settings): arguments for the spid_camera fixture")


@pytest.fixture
def spid_camera(request: pytest.FixtureRequest) -> Iterator[SimulatedCamera]:
    """A running simulated camera. A `spid_camera` marker gives it the arguments of `spid.testing.SimulatedCamera`."""
    try:
        from spid.testing import SimulatedCamera
    except ModuleNotFoundError as error:
        pytest.fail(
            f"spid_camera needs {error.name}; install spid with its dependencies, on Python 3.14", pytrace=False
        )

    marker = request.node.get_closest_marker("spid_camera", pytest.mark.spid_camera.mark)
    with SimulatedCamera(*marker.args, **marker.kwargs) as camera:
        yield camera
