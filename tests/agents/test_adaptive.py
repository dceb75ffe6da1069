"""AdaQL, AdaMB and OptQL, against the authors' replays and against plain Python."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from tests.adaptive_reference import Cube, Reference
from tests.helpers import reference
from uccrl_jax.estimation.dyadic import most_leaves

REPLAYS = reference("adaptive")["replays"]
LOW, HIGH = np.array([-30.0, 100, 2, -8]), np.array([50.0, 104, 3, 8])
ODD = uj.make_spec(
    low=LOW[:2],
    high=HIGH[:2],
    action_low=LOW[2:],
    action_high=HIGH[2:],
    reward_range=(-5, 7),
    horizon=3,
)


@jax.jit
def _taught(state, steps):
    """The state after the steps, and the actions that it would have taken."""

    def learn(state, step):
        action, state = uj.act(state, step[0])
        return uj.update(state, *step), action

    return jax.lax.scan(learn, state, steps)


def taught(agent, spec, *steps):
    steps = jax.tree.map(lambda x: x.astype(x.dtype.kind + "4"), steps)
    return _taught(uj.init(agent, spec, jax.random.key(0), len(steps[0])), steps)


def rows(state, stage, low=0, high=1):
    """Each leaf's centre and half width in the unit cube, its count and its Q."""
    leaves = jax.tree.map(lambda x: np.float64(x)[stage], uj.learned(state).leaves)
    first, last = ((x - low) / (high - low) for x in leaves[:2])
    found = np.c_[(first + last) / 2, (last - first)[:, 0] / 2, leaves.visits, leaves.q]
    return sorted(found[~np.isnan(leaves.q)].tolist())


@functools.cache
def odd_steps():
    """Steps that no learner chose, crowded into a corner, and some on the cubes' faces."""
    unit = np.random.default_rng(0).random((240, 7)) ** 5
    unit[::7, :4] = np.round(2 * unit[::7, :4]) / 2
    return unit[:, :2], unit[:, 2:4], unit[:, 4], unit[:, 5:]


@functools.cache
def odd_state(agent):
    s, a, r, s_next = odd_steps()
    states, actions = LOW[:2] + (HIGH - LOW)[:2] * [s, s_next], LOW[2:] + (HIGH - LOW)[2:] * a
    return taught(agent, ODD, states[0], actions, 12 * r - 5, states[1])[0]


@pytest.mark.parametrize("name", REPLAYS)
def test_every_leaf_of_the_authors_replays(name):
    case, kind = REPLAYS[name], uj.AdaQL if name.startswith("AdaQL") else uj.AdaMB
    s, a, r, s_next = np.array(case["transitions"]).T
    agent, spec = kind(scale=case["scale"], as_published=True), uj.envs.Oil().spec
    state, chosen = taught(agent, spec, s[:, None], a[:, None], r, s_next[:, None])
    for stage, leaves in enumerate(case["leaves"]):
        np.testing.assert_allclose(rows(state, stage), sorted(leaves), atol=5e-6)
    for values, cells in zip(np.array(uj.learned(state).values), case.get("state_values", [])):  # noqa: B905
        centres, expected = np.transpose(cells)
        np.testing.assert_allclose(values[np.int32(centres * len(values))], expected, atol=5e-6)

    # It would have played in the leaves that the authors did, ties included.
    plain = Reference(5, case["scale"], None if kind is uj.AdaQL else "one-step", True)
    for t, ours in enumerate(np.array(chosen)):
        leaf = plain.best(t % 5, [s[t]])
        assert leaf.holds([a[t]], first=1)
        assert leaf.holds(ours, first=1)
        plain.update(t % 5, [s[t]], [a[t]], r[t], [s_next[t]])


@pytest.mark.parametrize("form", [None, "one-step", "full"])
def test_defaults_on_four_axes_in_odd_units(form):
    state = odd_state(uj.AdaMB(form=form) if form else uj.AdaQL())
    plain = Reference(3, 1.0, form, False, dim=2, axes=4)
    for t, step in enumerate(zip(*odd_steps(), strict=True)):
        plain.update(t % 3, *step)
    for h, leaves in enumerate(plain.leaves):
        assert min(x.width for x in leaves) <= 1 / 8
        expected = [[*x.centre, x.width / 2, x.visits, 12 * x.q - 5 * (3 - h)] for x in leaves]
        np.testing.assert_allclose(rows(state, h, LOW, HIGH), sorted(expected), atol=1e-4)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_the_bound_on_leaves_is_met_by_filling_the_depths_in_turn(axes):
    leaves = [Cube((0.0,) * axes)]
    for visits in range(1, 400):
        leaves[0].visits += 1
        if leaves[0].visits >= leaves[0].width ** -2:
            leaves = leaves[1:] + leaves[0].children()
        assert most_leaves(visits, axes) == len(leaves)


def test_a_full_table_stops_splitting_and_says_so():
    s, a, r, s_next = np.array(REPLAYS["AdaQL_oil_laplace_10"]["transitions"]).T
    steps = s[:, None], a[:, None], r, s_next[:, None]
    state, _ = taught(uj.AdaMB(max_episodes=7), uj.envs.Oil().spec, *steps)
    assert state.status == uj.Status.OUT_OF_ROOM
    for stage in range(5):
        half_widths = np.array(rows(state, stage))[:, 2]
        assert (len(half_widths), (4 * half_widths**2).sum()) == (10, 1)
    assert odd_state(uj.AdaMB()).status == 0


@pytest.mark.parametrize(
    ("agent", "dim", "horizon", "steps", "message"),
    [
        (uj.AdaQL(), 8, 5, 10, "9 axes of states and actions .* at most 8"),
        (uj.AdaQL(), 5, 5, 10**7, "leaves a stage .* lower max_episodes"),
        (uj.AdaQL(), 1, 1, 10**8, "16,777,216 episodes"),
        (uj.AdaMB(), 2, 100, 10**8, "GiB: lower max_episodes"),
        (uj.OptQL(cells=10**4), 2, 5, 10, "GiB: lower cells"),
    ],
)
def test_sizes_past_the_limits_are_refused(agent, dim, horizon, steps, message):
    spec = uj.make_spec(low=[0] * dim, high=1, action_low=0, action_high=1, horizon=horizon)
    with pytest.raises(ValueError, match=message):
        uj.init(agent, spec, jax.random.key(0), steps)


@pytest.mark.parametrize("as_published", [False, True])
def test_opt_ql_against_numpy(as_published):
    s, a, r, s_next = (x.reshape(240, -1)[:, 0] for x in odd_steps())
    spec = uj.make_spec(low=0, high=1, action_low=2, action_high=4, horizon=3)
    agent = uj.OptQL(cells=3, action_cells=3, scale=0.3, as_published=as_published)
    state, chosen = taught(agent, spec, s[:, None], 2 + 2 * a[:, None], r, s_next[:, None])

    most = [3, 3, 3, 0] if as_published else [3, 2, 1, 0]
    q, visits = np.ones((4, 3, 3)) * np.reshape(most, (4, 1, 1)), np.zeros((3, 3, 3))
    for t, ours in enumerate(np.int32(chosen)[:, 0] - 2):
        pair = h, cell, _ = t % 3, min(int(3 * s[t]), 2), int(2 * a[t] + 0.5)
        assert q[h, cell, ours] > q[h, cell].max() - 1e-5
        visits[pair] = n = visits[pair] + 1
        bonus = 0.3 / n**0.5 if as_published else min(0.3 / n**0.5 + most[h] / n, most[h])
        ahead = min(q[h + 1, int(3 * s_next[t])].max(), most[h + 1])
        q[pair] += 4 / (3 + n) * (r[t] + ahead + bonus - q[pair])
    np.testing.assert_allclose(uj.learned(state).q, q[:3], atol=1e-5)


def test_the_plot_is_a_slice_in_the_users_units():
    state = odd_state(uj.AdaQL())
    for at in (LOW, HIGH, None):
        ax = uj.plot_partition(state, stage=1, axes=(1, 3), at=at)
        sides = [np.ptp(box.vertices, axis=0) for box in ax.collections[0].get_paths()]
        assert np.prod(sides, axis=1).sum() == 4 * 16
        assert (len(sides) > 4) or at is not LOW
    assert (ax.get_xlim(), ax.get_ylim(), ax.get_ylabel()) == ((100, 104), (-8, 8), "Action[1]")
    with pytest.raises(ValueError, match="at must be a state and then an action"):
        uj.plot_partition(state, at=HIGH + 1)


@pytest.mark.slow
def test_a_run_is_one_kernel_that_copies_no_table_and_learns():
    env, key = uj.envs.Ambulance(), jax.random.key(0)
    run = jax.jit(lambda key: uj.run(uj.AdaQL(), env, key, 10_000, record=1, schedule="blocks"))
    compiled = run.lower(key).compile()
    lines = compiled.as_text().splitlines()
    assert any("xla_cpu_small_call" in x and " call(" in x and "f32[5,8,192]" in x for x in lines)
    assert sum(" copy(" in x and "= f32[5,8,192]" in x for x in lines) <= 1  # once a block

    states = jnp.linspace(0.3, 1, 50)[:, None]
    actions = uj.policy(compiled(key).state)(states, 2)
    assert jax.vmap(env.action_gap)(states, actions).mean() < 0.02  # 0.17 for a uniform action
