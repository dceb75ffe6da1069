"""What a log of random play saves in regret, in an inventory: `python -m scripts.warm_start`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import uccrl_jax as uj
from scripts.manual import heading, row

SEEDS, STEPS, LOGGED = 32, 20_000, 100_000
LEARNERS = {
    "UCCRL": uj.UCCRL(),
    "KernelUCRL": uj.KernelUCRL(),
    "PSRL": uj.PSRL(),
    "OptimisticQ": uj.OptimisticQ(),
    "OptimisticQ(discount=0.9, scale=0.1)": uj.OptimisticQ(discount=0.9, scale=0.1),
}


def step(demand: jax.Array, stock: jax.Array, order: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A unit costs 2, sells for 4, and costs ½ to keep overnight. The shelf holds 12."""
    shelf = jnp.minimum(stock + order, 12)
    sold = jnp.minimum(shelf, demand)
    left = shelf - sold
    return left, 4 * sold[0] - 2 * order - left[0] / 2


def each_demand(stock: jax.Array, order: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jax.vmap(step, (0, None, None))(jnp.arange(9), stock, order)


def regrets(agent: uj.Agent, env: uj.Env, logged: int, key: jax.Array) -> jax.Array:
    log_key, key = jax.random.split(key)
    log = uj.run(uj.Uniform(), env, log_key, logged, window=logged).window if logged else None
    return uj.run(agent, env, key, STEPS, data=log, record=1).regret[-1]


def main() -> None:
    env = uj.make_env(
        reset=lambda key: [0],
        noise=lambda key: jax.random.randint(key, (), 0, 9),
        step=step,
        mean_reward=lambda stock, order: each_demand(stock, order)[1].mean(),
        masses=lambda stock, order, edges: (
            jnp.histogram(each_demand(stock, order)[0], edges)[0] / 9
        ),
        actions=[0, 3, 6],
        low=0,
        high=12,
        discrete=True,
        reward_range=(-18, 32),
    ).solved()
    keys = jax.random.split(jax.random.key(0), SEEDS)
    heading("Learner", "No log", f"{LOGGED:,} logged steps")
    for name, agent in LEARNERS.items():
        found = (jax.vmap(functools.partial(regrets, agent, env, n))(keys) for n in (0, LOGGED))
        cells = (f"{x.mean():,.0f} ± {x.std(ddof=1) / np.sqrt(SEEDS):,.0f}" for x in found)
        row(name, *cells)


if __name__ == "__main__":
    main()
