"""The two compiled programs of a batch: one starts its seeds, and one advances them."""

import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from uccrl_jax.agents.base import Agent
from uccrl_jax.core import imports
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.programs import Compiled, compiled
from uccrl_jax.core.pytree import Scalar, Tree
from uccrl_jax.core.status import Status, flag
from uccrl_jax.engine import probes
from uccrl_jax.engine.advance import advance, start
from uccrl_jax.engine.debugging import advance_in_mode
from uccrl_jax.engine.replay import warm_start
from uccrl_jax.engine.returns import Returns
from uccrl_jax.engine.state import Result, State
from uccrl_jax.engine.steps import Steps
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.gaps import Gaps
from uccrl_jax.sweeps.recipes import Beginning, Recipe
from uccrl_jax.sweeps.store.states import restored

CURVES = ("reward", "regret", "pseudo_regret", "episodes")
DIAGNOSTICS = ("gain", "span", "sweeps", "uncovered", "pessimistic")
OUTCOMES = ("ok", "status", "failed_at", "unconverged")

_PADDING = Status.BAD_SETTING
"""The seeds that fill up a batch are marked as stopped, so that they take no steps."""


class Programs:
    """A batch's programs, compiled from shapes, so that their memory is known before they run.

    Args:
        recipe: with the batch's size and schedule.
        device: where they will run.
        is_fresh: whether the seeds are to start. Those of a checkpoint need only be resumed.
    """

    def __init__(self, recipe: Recipe, device: jax.Device, is_fresh: bool) -> None:
        self.recipe, self.device = recipe, device
        agent, env, scalar = recipe.point.agent, recipe.point.env, np.int32(0)
        self._data = recipe.point.log and recipe.point.log.steps
        starting = advancing = None
        with ThreadPoolExecutor(2) as pool:  # Python goes on while XLA compiles
            if is_fresh:
                seeds = self._batch_of(jax.ShapeDtypeStruct((), jnp.uint32))
                # `jit` would keep an older default kind of key.
                fixed = jax.config.values["jax_default_prng_impl"], recipe.beginning
                args = agent, env, self._data, seeds, scalar, *fixed, recipe.diagnostics
                starting = pool.submit(self._lower(_start, *args).compile)
            if not modes.is_debugging():
                state = jax.tree.map(self._batch_of, recipe.outline)
                steps = np.zeros(recipe.records, np.int32)
                task = steps, scalar, recipe.gaps, recipe.schedule
                lowered = self._lower(_advance, state, env, *task)
                advancing = pool.submit(lowered.compile)
            imports.catch_up()
        self._start, self._advance = (x.result() if x else None for x in (starting, advancing))

    def memory(self) -> int:
        """The most bytes that either takes on the device, or 0 if the compiler does not say."""
        reports = [x.memory_analysis() for x in (self._start, self._advance) if x is not None]
        needs = (
            report.argument_size_in_bytes
            + report.output_size_in_bytes
            - report.alias_size_in_bytes
            + report.temp_size_in_bytes
            for report in reports
            if report is not None
        )
        return max(needs, default=0)

    @modes.without_debugging()
    def start(self, seeds: np.ndarray) -> State:
        assert self._start is not None
        point, padded = self.recipe.point, np.resize(seeds, self.recipe.size)
        state = self._start(point.agent, point.env, self._data, padded, np.int32(len(seeds)))
        return self.recipe.beginning.kind.unflatten(jax.tree.leaves(state))

    def restore(self, arrays: dict[str, np.ndarray], count: int) -> State:
        """Rebuild a batch from the first `count` rows of a checkpoint's arrays."""
        rows = np.arange(self.recipe.size)
        if any(len(x) != len(rows) for x in arrays.values()):
            arrays = {name: x[rows % count] for name, x in arrays.items()}
        state = restored(self.recipe.outline, arrays)
        status = state.status | np.int32(_PADDING) * (rows >= count)
        return jax.device_put(state._replace(status=status), self.device)

    def advance(
        self, state: State, record_steps: np.ndarray, stop: np.int32
    ) -> tuple[State, dict[str, jax.Array]]:
        """The new state takes the memory of the old one, which is gone even if this fails."""
        env, gaps = self.recipe.point.env, self.recipe.gaps
        if self._advance is None:
            return _advance_each(state, env, record_steps, stop, gaps, self.recipe.schedule)
        return self._advance(state, env, record_steps, stop, gaps)

    def _batch_of(self, x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        sharding = jax.sharding.make_single_device_sharding(self.device)
        shape = self.recipe.size, *x.shape
        return jax.ShapeDtypeStruct(shape, x.dtype, sharding=sharding, weak_type=x.weak_type)

    @modes.without_debugging()
    def _lower(self, function: Compiled, *args: object) -> jax.stages.Lowered:
        return function.trace(*args, device=self.device).lower()


def _for_each(function: Callable[..., Tree], *batches: object) -> Tree:
    """`jax.vmap`. Without it, a batch of one seed has a quarter fewer kernels to compile."""
    if len(jax.tree.leaves(batches)[0]) > 1:
        return jax.vmap(function)(*batches)
    found = function(*jax.tree.map(lambda x: lax.squeeze(x, [0]), batches))
    return jax.tree.map(lambda x: lax.expand_dims(x, [0]), found)


# No probe is needed: `beginning` has traced the user's code, and is part of the cache's key.
@compiled("key_kind", "beginning", "diagnostics", probe=lambda *_: None)
def _start(
    agent: Agent,
    env: Env,
    data: Steps | None,
    seeds: jax.Array,
    count: Scalar,
    key_kind: str,
    beginning: Beginning,
    diagnostics: bool,
) -> State:
    """States for a batch. Those past `count` are padding, and are marked as stopped."""
    gap_regret = beginning.outline.gap_total is not None

    def one(seed: jax.Array, index: jax.Array) -> State:
        key = jax.random.key(seed, impl=key_kind)
        state = start(agent, env, key, beginning.total_steps, diagnostics, gap_regret)
        state = state if data is None else warm_start(state, data)
        return state.fail(flag(_PADDING, index >= count))

    return _for_each(one, seeds, jnp.arange(len(seeds), dtype=jnp.int32))


def _probe(state: State, env: Env, *_: object) -> list[jax.Array]:
    return probes.whole_run(jax.tree.map(lambda x: x[0], state), env)


@compiled("schedule", probe=_probe, donate_argnums=0)
def _advance(
    state: State,
    env: Env,
    record_steps: jax.Array,
    stop: jax.Array,
    gaps: Gaps | None,
    schedule: str,
) -> tuple[State, dict[str, jax.Array]]:
    # These are the same in every seed. Unbatched, what depends on them is worked out once.
    shared = jax.tree.map(lambda x: x[0], {"agent": state.agent, "spec": state.spec})

    def one(state: State) -> tuple[State, dict[str, jax.Array]]:
        return _state_and_values(
            advance.plain(state._replace(**shared), env, record_steps, stop, schedule, None, gaps)
        )

    after, values = _for_each(one, state)
    return after._replace(agent=state.agent, spec=state.spec), values  # saves kernels that copy


def _advance_each(
    state: State,
    env: Env,
    record_steps: np.ndarray,
    stop: np.int32,
    gaps: Gaps | None,
    schedule: str,
) -> tuple[State, dict[str, jax.Array]]:
    """`_advance` for a debugger, with the seeds one after another."""
    state = jax.device_get(state)
    seeds = (jax.tree.map(operator.itemgetter(i), state) for i in range(len(state.t)))
    task = record_steps, stop, schedule, None, gaps
    found = [_state_and_values(advance_in_mode(one, env, *task)) for one in seeds]
    with modes.without_debugging():
        return jax.tree.map(lambda *xs: jnp.stack(xs), *found)


def _state_and_values(result: Result) -> tuple[State, dict[str, jax.Array]]:
    names = *CURVES, *OUTCOMES, "gap_regret", *Returns._fields
    values = {name: x for name in names if (x := getattr(result, name)) is not None}
    if result.diagnostics is not None:
        values |= {name: getattr(result.diagnostics, name) for name in DIAGNOSTICS}
    assert isinstance(result.state, State)
    return result.state, values
