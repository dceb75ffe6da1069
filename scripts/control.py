"""LocalUCRL's figures. `python -m scripts.control [PART]...` takes about 20 minutes.

The parts are classic, held_out, boxes, noisy and cost. `classic` draws docs/figures/control.png.
"""

import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import uccrl_jax as uj
from scripts import held_out_control, sarsa_settings
from scripts.manual import run_parts
from uccrl_jax.analysis.legends import COLOURS
from uccrl_jax.analysis.plots import new_figure

SEEDS, STEPS, EPISODES = range(16), 30_000, 100
RECORD = np.arange(50, STEPS + 1, 50)
SOLVED = {"MountainCar-v0": -110, "CartPole-v1": 475, "Acrobot-v1": -100, "Pendulum-v1": -200}
PICTURE = Path(__file__).parents[1] / "docs/figures/control.png"


def learn(label, agent, env, goal=None):
    """Print what the seeds learned, and return their learning curves."""
    policies, reached, curves = [], [], []
    for seed in SEEDS:
        result = uj.run(agent, env, jax.random.key(seed), STEPS, record=RECORD)
        assert result.ok
        policy, key = uj.policy(result.state), jax.random.key(1000 + seed)
        policies.append(uj.episode_returns(policy, env, key, EPISODES).mean())
        reached.append(np.inf if goal is None else uj.first_reached(result, goal))
        curves.append(result.recent_return)
    error = np.std(policies, ddof=1) / len(SEEDS) ** 0.5
    line = f"{label}: policy {np.mean(policies):.1f} ± {error:.1f}, worst {np.min(policies):.1f}"
    line += f"; last 20 episodes {np.mean(curves, 0)[-1]:.1f}"
    if goal is not None:
        line += f"; {np.isfinite(reached).sum()} reach {goal}, median {np.median(reached):,.0f}"
    print(line, flush=True)
    return np.array(curves)


def classic():
    figure = new_figure((10, 2.9))
    for ax, (name, goal) in zip(figure.subplots(1, 4), SOLVED.items(), strict=True):
        env = uj.from_gymnax(name)
        pairs = {
            "LocalUCRL": (uj.LocalUCRL(), env),
            "Sarsa, tuned for the task": sarsa_settings.tuned(name),
            "Sarsa": (uj.Sarsa(), env),
        }
        for colour, (label, pair) in zip(COLOURS, pairs.items(), strict=False):
            low, median, high = np.percentile(
                learn(f"{name}, {label}", *pair, goal), [25, 50, 75], 0
            )
            ax.plot(RECORD / 1000, median, color=colour, label=label)
            ax.fill_between(RECORD / 1000, low, high, color=colour, alpha=0.2, linewidth=0)
        ax.axhline(goal, color="grey", linestyle=":", label="Solved")
        ax.set(title=name, xlabel="Thousands of steps", xlim=(0, STEPS / 1000))
    figure.axes[0].set_ylabel("Return, last 20 episodes")
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    figure.savefig(PICTURE, dpi=130)


def held_out():
    problems = {name: held_out_control.make(name) for name in held_out_control.OPTIMAL}
    for name, env in (problems | {"puddle world": uj.envs.PuddleWorld()}).items():
        for agent in uj.LocalUCRL(), uj.Sarsa():
            learn(f"{name}, {type(agent).__name__}", agent, env)


def boxes():
    for name, goal in {"MountainCarContinuous-v0": 90, "Pendulum-v1": -200}.items():
        learn(f"{name}, a box", uj.LocalUCRL(), uj.from_gymnax(name, actions="box"), goal)


def replacement():
    """Rust's machine, whose wear jumps back when it is replaced (Munos and Szepesvári, 2008)."""

    def step(key, wear, replace):
        worn = jnp.where(replace, 0, wear) + 2 * jax.random.exponential(key)
        return jnp.minimum(worn, 10), jnp.where(replace, -30, -4 * wear[0])

    # Replacing above x costs (30 + x²)/(1 + x/2) a step, which is least at x = √34 − 2.
    return uj.make_env(
        reset=lambda key: jnp.zeros(1),
        step=step,
        num_actions=2,
        low=0,
        high=10,
        reward_range=(-40, 0),
        optimal_gain=-4 * (34**0.5 - 2),
    )


def noisy():
    kinds = uj.envs.CosineTilt, uj.envs.SmoothRiver, uj.envs.NarrowPeak, uj.envs.Vortex
    for kind in (*kinds, replacement):
        for agent in uj.LocalUCRL(), uj.KernelUCRL():
            env, has_gaps = kind(), kind in kinds
            runs = [
                uj.run(agent, env, jax.random.key(seed), 20_000, record=1, gap_regret=has_gaps)
                for seed in SEEDS
            ]
            line = f"{kind.__name__}, {type(agent).__name__}:"
            for field in ("regret", "gap_regret")[: 1 + has_gaps]:
                x = np.array([getattr(run, field)[-1] for run in runs])
                line += f" {field} {x.mean():,.0f} ± {x.std(ddof=1) / len(x) ** 0.5:,.0f}"
            print(line, flush=True)


def cost():
    for name in SOLVED:
        env, line = uj.from_gymnax(name), name
        for steps in STEPS, 10 * STEPS:
            began, key = time.process_time(), jax.random.key(0)
            play = jax.jit(lambda key, env=env, n=steps: uj.run(uj.LocalUCRL(), env, key, n))
            play = play.lower(key).compile()
            compiled, size = time.process_time(), play.memory_analysis()
            result = jax.block_until_ready(play(key))
            line += (
                f"; {steps:,} steps: {time.process_time() - compiled:.1f} s after "
                f"{compiled - began:.0f} s, return {result.recent_return[-1]:.0f}, "
                f"{(size.temp_size_in_bytes + size.output_size_in_bytes) / 1e6:.0f} MB"
            )
        print(line, flush=True)


if __name__ == "__main__":
    run_parts(classic, held_out, boxes, noisy, cost)
