import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from spid.sensing.planes import CODES, codes_for


@given(st.lists(st.booleans(), min_size=16, max_size=16))
def test_the_chosen_codes_separate_the_open_cells(cells):
    matrix = CODES[codes_for(np.array(cells))][:, cells]
    assert np.array_equal(matrix.T @ matrix, len(matrix) * np.eye(sum(cells)))
