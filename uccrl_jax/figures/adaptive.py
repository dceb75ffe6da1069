"""Adaptive partitions against fixed grids, on the problems of their authors."""

import numpy as np

from uccrl_jax.agents import UCBVI, AdaMB, AdaQL, OptQL
from uccrl_jax.analysis.statistics import mean_interval
from uccrl_jax.analysis.tuning import tune
from uccrl_jax.envs import Ambulance, Oil
from uccrl_jax.figures.chart import Chart, Curve, Panel
from uccrl_jax.figures.job import Job

SCALES = 0.01, 0.1, 0.5, 1.0, 2.0


def against_grids(job: Job) -> Chart:
    """AdaQL, AdaMB and the ε-nets on oil and the ambulance, each at its best scale."""
    tuning, reported, episodes = job.size((16, 32, 2000), (2, 4, 400))
    kinds = (AdaQL, AdaMB, OptQL, UCBVI)[: job.size(4, 1)]
    agents = {kind.__name__: kind(as_published=True) for kind in kinds}
    problems: dict[str, tuple[str, Oil | Ambulance]] = {
        "laplace": ("Laplace oil, λ = 10, the authors' peak at ¾", Oil(sharpness=10)),
        "moved": ("The same, with the peak at ⅔", Oil(sharpness=10, peak=2 / 3)),
        "quadratic": ("Quadratic oil, λ = 1", Oil(survey="quadratic")),
        "ambulance": ("Ambulance, Beta(5, 2) calls, α = ¼", Ambulance()),
    }
    window = episodes // 40
    x = np.arange(window, episodes + 1, window)

    def panel(name: str) -> Panel:
        title, env = problems[name]
        options = {"episodes": episodes, "record": env.horizon * x, "grid": {"agent.scale": SCALES}}
        data = job.sweep(f"adaptive-{name}", agents, env, tuning + reported, **options)
        tuned, curves = tune(data, "regret", seeds=tuning), []
        for style, agent in enumerate(agents):
            runs = tuned.sel(agent=agent)
            returns = np.diff(runs.reward.values, prepend=0) / window
            scale = runs.setting.item().removeprefix("scale=")
            curves.append(Curve(f"{agent}, c = {scale}", x, mean_interval(returns), style))
        curves.append(Curve("Optimal", x, np.full(len(x), env.optimal_gain * env.horizon), 6, ":"))
        return Panel(title, "Episode", "Return", curves)

    return Chart(
        f"Means of {reported} seeds, with 95% intervals, over the last {window} episodes. All "
        f"learners are as published. Each scale c had the least regret on {tuning} other seeds.",
        [panel(name) for name in job.size(list(problems), ["moved"])],
    )
