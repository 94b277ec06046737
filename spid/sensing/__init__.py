"""The mathematics of measuring: which functions are shown, and what their readings say."""
