"""Trains and exports a model bundle."""
