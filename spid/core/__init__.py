"""What every other package builds on: geometry, the `Rig` protocol, configuration, errors and the clock."""
