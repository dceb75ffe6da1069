import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from tests.helpers import SCHEDULES, assert_same_bits, compilations, keys, member, walk

TILT = uj.envs.CosineTilt()


def test_no_second_compilation():
    first, second = keys(2)
    with compilations() as seen:
        uj.run(uj.UCCRLKD(cells=5), TILT, first, 300)
    assert seen
    with compilations() as seen:
        agent = uj.UCCRLKD(cells=5, scale=2, delta=np.float64(0.1))
        uj.run(agent, uj.envs.CosineTilt(theta=0.5), second, 300)
    assert not seen


@pytest.mark.rounding
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_vmap_over_settings_nested_with_seeds(schedule):
    def one(scale, theta, key):
        agent, env = uj.UCCRLKD(cells=5, scale=scale), uj.envs.CosineTilt(theta=theta)
        return uj.run(agent, env, key, 3000, record=5, schedule=schedule)

    scales, thetas = jnp.float32([0.1, 1.0]), jnp.float32([0.3, 0.6, 0.9])
    over_seeds = jax.vmap(one, (None, None, 0))
    grid = jax.vmap(jax.vmap(over_seeds, (None, 0, None)), (0, None, None))(scales, thetas, keys(2))
    assert len(np.unique(grid.regret[..., -1])) == 12
    for i, j, k in [(0, 1, 1), (1, 2, 0)]:
        assert_same_bits(member(grid, (i, j, k)), one(scales[i], thetas[j], keys(2)[k]))


@pytest.mark.slow
def test_step_may_close_over_a_vmapped_value():
    def total(pay):
        env = walk(step=lambda z, s, a: (s, pay), optimal_gain=pay)
        result = uj.run(uj.UCCRL(cells=2), env, jax.random.key(0), 100, record=1)
        return result.reward[0], result.regret[0]

    np.testing.assert_array_equal(jax.vmap(total)(jnp.float32([0.25, 0.5])), [[25, 50], [0, 0]])


def program(steps, **options):
    agent = uj.UCCRLKD(cells=8)
    return jax.jit(jax.vmap(lambda key: uj.run(agent, TILT, key, steps, **options).regret))


@pytest.mark.rounding
def test_memory_does_not_grow_with_the_horizon_and_the_scalar_loop_is_fused():
    short, long = (program(steps).lower(keys(4)).compile() for steps in (10**4, 2**31 - 1))
    sizes = [compiled.memory_analysis().temp_size_in_bytes for compiled in (short, long)]
    assert sizes[1] <= 1.01 * sizes[0]
    # XLA compiles the loop over a block's steps whole only while its body is small.
    assert re.search(r"s32\[1025\].* call\(.*xla_cpu_small_call", long.as_text())


@pytest.mark.rounding
def test_a_heavy_step_gives_the_same_run_and_the_learners_half_is_fused():
    def search(u, state, action):
        return state / 2 + (np.arange(512, dtype=np.float32) < 512 * u).sum() / 1024, pay(
            state, action
        )

    def formula(u, state, action):
        return state / 2 + jnp.ceil(512 * u) / 1024, pay(state, action)

    def pay(state, action):
        return jnp.where(action == 1, state[0], 0.5)

    def compiled(step):
        env = walk(step=step, noise=jax.random.uniform)
        run = jax.jit(lambda key: uj.run(uj.UCCRL(cells=4), env, key, 5000, schedule="blocks"))
        return run.lower(keys(1)[0]).compile()

    with jax.numpy_dtype_promotion("standard"):
        heavy, light = compiled(search), compiled(formula)
    assert_same_bits(heavy(keys(1)[0]), light(keys(1)[0]))
    fused = r"s32\[1025\].* call\(.*xla_cpu_small_call"
    [loop] = (part for part in heavy.as_text().split("\n\n") if re.search(fused, part))
    assert len(re.findall(r" (fusion|copy|call)\(", loop)) <= 8  # more get XLA's slow scheduler


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_accelerator_schedule_lowers(platform):
    text = jax.export.export(program(10**6), platforms=[platform])(keys(7)).mlir_module()
    assert "7x512x" in text  # a block of steps for all seeds at once
    assert "x1024x" not in text
    products = [line for line in text.splitlines() if "dot_general" in line and " = " in line]
    assert all("HIGHEST" in line for line in products if "stablehlo" in line)
