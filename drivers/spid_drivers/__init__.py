"""The ViALUX DMD, the NI DAQ, and the rig that they make together."""
