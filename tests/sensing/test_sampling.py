from itertools import pairwise

import numpy as np
import pytest

from spid.sensing import sampling
from spid.sensing.sampling import AdmmStep, Bases, acquire, reconstruct, to_blocks


def test_the_x_update_converges_to_the_least_squares_solution(mocker):
    mocker.patch.object(sampling, "_FIRST_ITERATIONS", 40)
    rng = np.random.default_rng(0)
    bases, picture = Bases(rng.standard_normal((12, 64), np.float32)), rng.random((1, 16, 16))
    masks = rng.uniform(0.5, 1, (3, 1, 16, 16)).astype(np.float32)
    segments = [acquire(picture, bases, *rows, mask) for rows, mask in zip(pairwise((0, 1, 4, 12)), masks, strict=True)]
    solved = to_blocks(reconstruct(bases, segments, [AdmmStep(lambda picture, coverage: picture, 1e-7, 0)]), 8)[0]
    for block, truth in enumerate(to_blocks(picture, 8)[0]):
        phi = np.vstack([s.mask[0, block] * bases.rows[s.first : s.end] for s in segments]).astype(float)
        spread = bases.smooth(phi).T
        assert solved[block] == pytest.approx(
            0.45 + spread @ np.linalg.solve(phi @ spread, phi @ (truth - 0.45)), abs=0.02
        )
