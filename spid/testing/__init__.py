"""Cameras on the simulated rig. With pytest, ask for the `spid_camera` fixture."""

from spid.testing.daemon import SimulatedCamera, free_endpoint

__all__ = ["SimulatedCamera", "free_endpoint"]
