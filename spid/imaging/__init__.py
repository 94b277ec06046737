"""The feedback loop, its policies and its models. Nothing here knows a driver, a socket or the scene."""
