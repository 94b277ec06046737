"""Names for the array types, and views that cannot be written to."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]
type Bytes = NDArray[np.uint8]


def read_only[Kind: np.generic](array: NDArray[Kind]) -> NDArray[Kind]:
    """A view that cannot be written to."""
    view = array.view()
    view.flags.writeable = False
    return view
