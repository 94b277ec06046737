"""What to show next, and how to reconstruct it. A policy reaches the rig only through the gate."""
