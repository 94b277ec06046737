"""The simulated rig: stand-ins for the two vendor libraries, joined by an optical model."""
