"""In a module that a worker process can import."""

import numpy as np

from spid.sensing.measurements import Coefficients


class Echoed:
    """An episode of two steps, whose context is its name and the last answer."""

    labels, weights = np.zeros((5, 32, 32)), np.ones((32, 32))

    def __init__(self, rng):
        self._name, self._answer, self.is_over = rng.random(), 0, False

    def look(self):
        return Coefficients(np.ones((64, 16), bool), 1), np.full((32, 32, 2), (self._name, self._answer)).T

    def advance(self, chances):
        self._answer, self.is_over = chances.mean(), True
