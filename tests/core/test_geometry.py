import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spid.core.geometry import Geometry, blocked, shrink, split_cells


@given(st.integers(0, 2**32), st.integers(1, 11), st.integers(1, 20))
def test_layouts_are_inverses_at_any_shape(seed, rows, columns):
    rng, geometry = np.random.default_rng(seed), Geometry(rows, columns)
    picture, grid = rng.random((2, *geometry.shape)), rng.random((3, *geometry.grid))
    assert np.array_equal(geometry.join_cells(split_cells(picture)), picture)
    assert np.array_equal(geometry.gridded(blocked(grid)), grid)
    assert geometry.cell_map(split_cells(picture).mean(axis=-1)) == pytest.approx(shrink(picture, 8))
