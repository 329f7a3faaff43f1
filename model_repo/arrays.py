"""Names for the arrays that the steps of a model pass on."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
Flags = NDArray[np.bool_]
Pixels = NDArray[np.uint8]
"""RGB squares of `IMAGE_SIZE` pixels a side, colour last."""

IMAGE_SIZE = 224
