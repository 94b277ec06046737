"""What may be measured and what may be published. Start reading at `gate` and `redaction`."""
