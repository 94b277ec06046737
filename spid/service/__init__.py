"""The daemon and what surrounds it."""
