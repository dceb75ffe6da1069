"""A batch of states as plain arrays, named by their paths in the tree."""

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.core.random import as_numbers, is_key
from uccrl_jax.engine.returns import ReturnTally
from uccrl_jax.engine.state import State


def stored(state: State) -> dict[str, np.ndarray]:
    return {name: np.asarray(as_numbers(x)) for name, x in _named(state).items()}


def fits(outline: State, arrays: dict[str, np.ndarray]) -> bool:
    """Whether a saved batch has this layout. Another version's learner may keep other things."""
    arrays = _with_returns(outline, arrays)
    wanted = _named(jax.eval_shape(lambda state: jax.tree.map(as_numbers, state), outline))
    return wanted.keys() == arrays.keys() and all(
        (x.shape, x.dtype) == (arrays[name].shape[1:], _typed(arrays[name], x).dtype)
        for name, x in wanted.items()
    )


def restored(outline: State, arrays: dict[str, np.ndarray]) -> State:
    arrays = _with_returns(outline, arrays)

    def leaf(name: str, like: jax.Array) -> jax.Array | np.ndarray:
        if not is_key(like):
            return _typed(arrays[name], like)
        kind = jax.random.key_impl(jnp.zeros((), like.dtype))
        return jax.random.wrap_key_data(jnp.asarray(arrays[name]), impl=kind)

    return jax.tree.unflatten(
        jax.tree.structure(outline), [leaf(*x) for x in _named(outline).items()]
    )


def _with_returns(outline: State, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A run that was saved before returns were kept can resume, and its returns are unknown."""
    if outline.returns is None or ".returns.finished" in arrays or ".t" not in arrays:
        return arrays
    return arrays | {
        f".returns{name}": np.broadcast_to(x, (*np.shape(arrays[".t"]), *x.shape))
        for name, x in _named(ReturnTally.zero(known_until=-1)).items()
    }


def _typed(array: np.ndarray, like: jax.Array) -> np.ndarray:
    """NumPy reads back a type that it lacks, such as bfloat16, as raw bytes."""
    is_raw = array.dtype == np.dtype((np.void, like.dtype.itemsize))
    return array.view(like.dtype) if is_raw else array


def _named(state: State | ReturnTally) -> dict[str, jax.Array]:
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}
