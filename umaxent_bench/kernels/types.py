"""Names for the kinds of array that every layer passes about."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Array = NDArray[Any]  # Its type is that of the user's data, such as symbols, readings or labels.

# A kernel's optional arrays are left out by passing an empty one, which needs no second compile.
NO_VECTOR: Floats = np.empty(0)
NO_MATRIX: Floats = np.empty((0, 0))
