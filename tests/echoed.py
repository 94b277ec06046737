"""In a module that a worker process can import."""

import numpy as np


class Echoed:
    """An episode of two steps, whose inputs are its name and the last answer."""

    labels, weights = np.zeros((5, 32, 32)), np.ones((32, 32))

    def __init__(self, rng):
        self._name, self._answer, self.is_over = rng.random(), 0, False

    def inputs(self):
        return {"name": np.full((1, 1, 1), self._name), "answer": np.full((1, 1, 1), self._answer)}

    def advance(self, chances):
        self._answer, self.is_over = chances.mean(), True
