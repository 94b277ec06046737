"""What the readings reveal, solved from the simulator's record of its mirrors."""
