"""The wire format and the `Subscriber`. They need only NumPy and pyzmq."""
