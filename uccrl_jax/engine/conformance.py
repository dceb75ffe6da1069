"""`check_agent`: the rules that the engine relies on, tried on one learner."""

import dataclasses
import functools
import warnings

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import checkify

from uccrl_jax.agents.base import Agent
from uccrl_jax.agents.planning_agent import PlanningAgent
from uccrl_jax.core import checks
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.traced import trace
from uccrl_jax.core.pytree import select
from uccrl_jax.core.random import as_numbers, fixed_key
from uccrl_jax.core.status import FATAL, Status
from uccrl_jax.engine import advance, policies, probes, stepwise
from uccrl_jax.engine.learner import Learner
from uccrl_jax.engine.run import check_pair, resume, run
from uccrl_jax.engine.state import LearnerState, Result
from uccrl_jax.envs.base import Env, spec_outline
from uccrl_jax.envs.make_env import make_env
from uccrl_jax.envs.spec import extreme_states

_SEEDS = 11
_HINT = ". If it needs a horizon, set is_episodic = True; for another kind of problem, pass env"
_EARLY_STEPS = 60
"""Rounding may part the runs of two schedules, but seldom as soon as this."""


@modes.without_debugging()
def check_agent(
    agent: Agent, env: Env | None = None, steps: int = 3000, *, schedule: str = "blocks"
) -> None:
    """Check that a learner keeps the rules that the engine relies on.

    It runs on the CPU and takes some seconds, nearly all to compile. The rules are:

    1. The learner's methods trace, and keep their shapes and types.
    2. They are pure: none draws from `np.random`, or counts its calls.
    3. A run does not fail, as it does after an action that the problem lacks.
    4. Learning puts no NaN in the learner's memory or statistics.
    5. `act` reads only within its arrays. JAX would silently clamp the index `int(obs * n)` at
       `obs = 1`.
    6. The same key gives the same run, to the bit.
    7. So does a run that is split and resumed.
    8. So does a run in a batch of seeds.
    9. Both schedules take the same first 60 steps in most seeds. Rounding may part them later.
    10. So does a loop of `init`, `act` and `update`.
    11. If the learner has `is_fixed_between_plans`, `update` does not change its actions.
    12. If it has a policy, that gives only the problem's actions.

    Args:
        agent: the learner.
        env: a problem that it suits. The default is a walk on a line with three actions, in units
            far from [0, 1], and with a horizon if the learner `is_episodic`.
        steps: the length of each run.
        schedule: `"blocks"` or `"lanes"`, the schedule under which results must repeat to the bit.

    Raises:
        ValueError: naming the first rule that the learner breaks.
    """
    checks.instance("agent", agent, Agent, "UCCRLKD()")
    with jax.default_device(jax.devices("cpu")[0]):
        hint = "" if env is not None else _HINT
        env = _walk(5 if agent.is_episodic else None) if env is None else env
        check_pair(agent, env)
        unit = spec_outline(env).horizon or 1
        steps = max(2, checks.integer("steps", steps) // unit) * unit
        trial = _Trial(agent, env, steps, checks.choice("schedule", schedule, ("blocks", "lanes")))
        for rule, check in _RULES.items():
            try:
                check(trial)
            except Exception as error:  # a user's method may raise anything
                name = type(agent).__name__
                raise ValueError(
                    f"{name} breaks the rule that {rule}: {error}{hint * (check is _traces)}"
                ) from error


@dataclasses.dataclass
class _Trial:
    agent: Agent
    env: Env
    steps: int
    schedule: str

    def run(self, key: chex.PRNGKey, steps: int, record: int | np.ndarray = 1) -> Result:
        agent, env, total = self.agent, self.env, self.steps
        return run(agent, env, key, steps, total_steps=total, record=record, schedule=self.schedule)

    @property
    def unit(self) -> int:
        """Runs are made of whole episodes."""
        return spec_outline(self.env).horizon or 1

    @property
    def early(self) -> int:
        return min(self.steps, max(1, _EARLY_STEPS // self.unit) * self.unit)

    @functools.cached_property
    def keys(self) -> chex.PRNGKey:
        return jax.vmap(fixed_key)(np.arange(_SEEDS))

    @functools.cached_property
    def whole(self) -> Result:
        return self.run(self.keys[1], self.steps)

    @functools.cached_property
    def batch(self) -> Result:
        record = np.unique([self.early, self.steps])
        return jax.jit(jax.vmap(lambda key: self.run(key, self.steps, record)))(self.keys)

    @functools.cached_property
    def states(self) -> jax.Array:
        """[N, d]: the least state and the greatest, and some in between."""
        spec = spec_outline(self.env)
        shares = np.random.default_rng(0).random((32, spec.dim), np.float32)
        shares[0], shares[1] = 0, 1
        whole, (low, high) = np.array(spec.discrete or False), extreme_states(spec)
        states = low + shares * (high - low)
        return jnp.asarray(np.where(whole, states.round(), states), jnp.float32)

    def probe(self) -> list[jax.Array]:
        return probes.learner(probes.first_state(self.agent, self.env, self.steps), False)


def _traces(trial: _Trial) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "scatter inputs have incompatible types")
        jax.eval_shape(trial.probe)


def _is_pure(trial: _Trial) -> None:
    trace("a method", trial.probe)


def _runs(trial: _Trial) -> None:
    _check_ok(trial.whole.state)


def _makes_no_nan(trial: _Trial) -> None:
    first = stepwise.init(trial.agent, trial.env, trial.keys[1], trial.steps)
    last = _named(trial.whole.state)
    for name, before in _named(first).items():
        after = last[name]
        if np.any((after != after) & (before == before)):
            raise ValueError(f"{name} holds NaN after {trial.steps:,} steps")


def _stays_in_its_tables(trial: _Trial) -> None:
    def act(state: LearnerState, obs: jax.Array) -> jax.Array:
        learner = Learner.of(state.agent, state.spec)
        return learner.act(state.memory, learner.perceive(state.memory, obs), state.t, fixed_key())

    checked = jax.jit(checkify.checkify(act, checkify.index_checks))
    for obs in trial.states:
        if fault := checked(trial.whole.state, obs)[0].get():
            raise ValueError(
                f"at the state {obs}, {fault.strip()} A scaled state may be exactly 1, which "
                "spec.grid(cells).cell(obs) allows for. If the index is to be clamped, clip it"
            )


def _repeats(trial: _Trial) -> None:
    _check_same(trial.run(trial.keys[1], trial.steps).state, trial.whole.state)


def _resumes(trial: _Trial) -> None:
    episodes = trial.steps // trial.unit
    splits = np.array([1, 2, 3, 17, 128, 1024 // trial.unit + 1, episodes - 1])
    for split in (trial.unit * splits[splits < episodes]).tolist():
        first = trial.run(trial.keys[1], split).state
        rest = resume(first, trial.env, trial.steps - split, record=1, schedule=trial.schedule)
        _check_same(rest.state, trial.whole.state, f" if the run is split at step {split:,}")


def _batches(trial: _Trial) -> None:
    _check_ok(trial.batch.state)
    _check_same(jax.tree.map(lambda x: x[1], trial.batch.state), trial.whole.state)


def _suits_both_schedules(trial: _Trial) -> None:
    other = dataclasses.replace(trial, schedule="lanes" if trial.schedule == "blocks" else "blocks")
    _check_ok(other.batch.state)
    _check_near(trial, other.batch.reward[:, 0])


def _suits_own_loops(trial: _Trial) -> None:
    env = trial.env

    def step(
        carry: tuple[LearnerState, object], _: None
    ) -> tuple[tuple[LearnerState, object], jax.Array]:
        state, source = carry
        action, state = stepwise.act(state, obs := env.observe(source))
        arrived, reward = env.step(env.noise(state.noise_key), source, action, state.t)
        ending = dict(zip(("terminated", "truncated"), env.ended(arrived), strict=True))
        state = stepwise.update(state, obs, action, reward, env.arrival(arrived), **ending)
        if state.spec.horizon:
            fresh = jax.tree.map(_as_type_of, env.reset(state.reset_key), arrived)
            arrived = select(state.t % state.spec.horizon == 0, fresh, arrived)
        return (state, arrived), reward

    def total(key: chex.PRNGKey) -> jax.Array:
        state = stepwise.init(trial.agent, env, key, trial.steps)
        start: object = advance.start(trial.agent, env, key, trial.steps, False, False).env_state
        return lax.scan(step, (state, start), length=trial.early)[1].sum()

    _check_near(trial, jax.jit(lambda keys: lax.map(total, keys))(trial.keys))


def _is_as_fixed_as_it_says(trial: _Trial) -> None:
    if not (isinstance(trial.agent, PlanningAgent) and trial.agent.is_fixed_between_plans):
        return

    @jax.jit
    def changes(state: LearnerState, obs: jax.Array) -> jax.Array:
        learner, key = Learner.of(state.agent, state.spec), fixed_key()

        def act(memory: object) -> jax.Array:
            return learner.act(memory, learner.perceive(memory, obs), state.t, key)

        first = learner.plan(state.memory, state.stats, state.t, key)[0]
        step = learner.some_transition(first)._replace(
            obs=state.spec.states.to_unit(obs), action=act(first), seen=learner.perceive(first, obs)
        )
        last = lax.fori_loop(0, trial.steps, lambda _, memory: learner.update(memory, step), first)
        return (act(last) != act(first)).any()

    for obs in trial.states:
        if changes(trial.whole.state, obs):
            raise ValueError(f"`update` changes its action at the state {obs}")


def _has_a_sound_policy(trial: _Trial) -> None:
    agent, state = trial.agent, trial.whole.state
    base = PlanningAgent if isinstance(agent, PlanningAgent) else Agent
    if agent._overrides(base, *(name for name in ("greedy", "exploit") if hasattr(base, name))):
        actions = policies.policy(state)(trial.states, 0, fixed_key())
        if not (valid := jax.vmap(state.spec.actions.contains)(actions)).all():
            wrong = valid.argmin()
            raise ValueError(f"it gives {actions[wrong]} at the state {trial.states[wrong]}")


_RULES = {
    "its methods trace, and keep their shapes and types": _traces,
    "its methods are pure": _is_pure,
    "a run does not fail": _runs,
    "learning makes no NaN": _makes_no_nan,
    "`act` reads only within its arrays": _stays_in_its_tables,
    "the same key gives the same run": _repeats,
    "results do not depend on where a run or a block ends": _resumes,
    "a seed's result does not depend on its batch": _batches,
    "both schedules take the same steps": _suits_both_schedules,
    "the step-by-step interface takes the same steps": _suits_own_loops,
    "a policy that is said to be fixed between plans is so": _is_as_fixed_as_it_says,
    "its policy gives the problem's actions": _has_a_sound_policy,
}


def _check_ok(state: LearnerState) -> None:
    if not np.all(state.ok):
        seed = np.argmin(state.ok)
        cause = Status(int(np.ravel(state.status)[seed]) & FATAL).describe()
        raise ValueError(f"at step {np.ravel(state.failed_at)[seed]}, {cause}")


def _check_same(state: LearnerState, expected: LearnerState, when: str = "") -> None:
    for (name, x), y in zip(_named(state).items(), _named(expected).values(), strict=True):
        if x.tobytes() != y.tobytes():
            raise ValueError(f"{name} differs{when}")


def _check_near(trial: _Trial, totals: jax.Array) -> None:
    rewards = spec_outline(trial.env).rewards
    is_near = np.isclose(
        totals, trial.batch.reward[:, 0], 1e-5, 1e-3 * (rewards.high - rewards.low)
    )
    if is_near.mean() < 0.5:
        raise ValueError(f"{np.sum(~is_near)} of {_SEEDS} seeds part within {trial.early} steps")


def _named(state: LearnerState) -> dict[str, np.ndarray]:
    """The memory and statistics, and then the outcome of the run."""
    parts = {"memory": state.memory, "stats": state.stats, "episodes": state.episodes}
    parts |= {"the total reward": getattr(state, "totals", None)}
    return {
        name + jax.tree_util.keystr(path): np.asarray(as_numbers(leaf))
        for name, part in parts.items()
        for path, leaf in jax.tree.leaves_with_path(part)
    }


def _as_type_of(x: jax.Array, other: jax.Array) -> jax.Array:
    return jnp.asarray(x, other.dtype)


def _walk(horizon: int | None) -> Env:
    def step(noise: jax.Array, state: jax.Array, push: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jnp.clip(state + push + 8 * noise, -30, 50), state[0] / 10 - push / 4

    return make_env(
        reset=lambda key: jax.random.uniform(key, (1,), jnp.float32, -30, 50),
        noise=lambda key: jax.random.normal(key, (), jnp.float32),
        step=step,
        actions=[-8.0, 0.0, 8.0],
        low=-30,
        high=50,
        reward_range=(-5, 7),
        smoothness=(1, 0, 0.1, 0.1, 0.004),
        horizon=horizon,
    )
