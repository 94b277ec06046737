"""Puts a policy, the gate and a rig together."""
