"""The study of what a subscriber has in hand while people move."""
