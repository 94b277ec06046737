"""Training and evaluation. The daemon never imports these."""
