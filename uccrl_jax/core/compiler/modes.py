"""JAX's modes, such as `debug_nans` and `enable_x64`. A `with` block sets them for one thread."""

import contextlib
from collections.abc import Callable, Iterator

import jax

_trace_caches = jax.make_user_context()


def afresh() -> contextlib.AbstractContextManager[None]:
    """Within it, JAX runs the code of every `jit`, branch and loop body again, when it traces."""
    return _trace_caches(object())


def is_eager() -> bool:
    return bool(jax.config.jax_disable_jit)  # type: ignore[attr-defined]


def is_debugging() -> bool:
    """Whether `jit` is off, or JAX raises an error at the first NaN or infinity."""
    return is_eager() or bool(jax.debug_nans.value or jax.debug_infs.value)


@contextlib.contextmanager
def without_debugging() -> Iterator[None]:
    """For the package's own code, which needs `jit`, and uses NaN and infinity on purpose."""
    if not is_debugging():
        yield
        return
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        yield


def of_this_thread() -> Callable[[], contextlib.AbstractContextManager[None]]:
    """A context that sets the present modes again, later or in another thread."""
    modes = {mode: mode.value for mode in vars(jax).values() if type(mode) is type(jax.debug_nans)}
    eager = is_eager()

    @contextlib.contextmanager
    def restored() -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for mode, value in modes.items():
                if mode.value != value:
                    stack.enter_context(mode(value))
            stack.enter_context(jax.disable_jit(eager))
            yield

    return restored
