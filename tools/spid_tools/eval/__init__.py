"""Measures privacy and picture quality through the real loop."""
