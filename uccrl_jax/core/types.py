"""Types for code that runs in NumPy on the host, and in JAX when it is traced."""

from typing import TypeAlias, TypeVar

import jax
import numpy as np

Array: TypeAlias = jax.Array | np.ndarray

Truth: TypeAlias = jax.Array | np.bool_
"""The outcome of a check, which may be traced."""

SameArray = TypeVar("SameArray", jax.Array, np.ndarray)
"""For a function that returns the kind of array that it is given."""
