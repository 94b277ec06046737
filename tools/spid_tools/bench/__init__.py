"""`spid bench`: speed on the modelled rig, with this machine's real compute time."""
