"""The systemd units, and the files that go with them."""
