"""How regret grows with the horizon T: as measured, and as the theorems have it."""

from collections.abc import Callable

import numpy as np

from uccrl_jax.agents import UCCRL, UCCRLKD
from uccrl_jax.analysis.datasets import shared_error
from uccrl_jax.analysis.statistics import mean_interval, slope_interval
from uccrl_jax.core import theory
from uccrl_jax.envs import Bumps, CosineTilt
from uccrl_jax.figures.chart import Chart, Column, Curve, Panel
from uccrl_jax.figures.job import Job

_LEARNERS: dict[str, tuple[type[UCCRL | UCCRLKD], Callable[[int], int], Callable[[], float]]] = {
    "UCCRL-KD": (UCCRLKD, theory.uccrl_kd_cells, theory.uccrl_kd_exponent),
    "UCCRL": (UCCRL, theory.uccrl_cells, theory.uccrl_exponent),
}
_MODES = {"tight": "-", "paper": "--"}
_FITTED = 4


def measured(job: Job) -> Chart:
    """Final pseudo-regret against T, with fitted exponents beside the papers'."""
    seeds, lengths = 4, job.size([10**k for k in range(4, 10)], [1000, 4000, 16_000, 64_000])
    learners = list(_LEARNERS)[: job.size(2, 1)]

    def finals(family: str, name: str, modes: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Pseudo-regret [mode, seed, T], and the error [mode, T] that its seeds share."""
        kind, cells_for, _ = _LEARNERS[name]
        agents, found, errors = {mode: kind(confidence=mode) for mode in modes}, [], []
        for steps in lengths:
            env = Bumps(n=cells_for(steps)) if family == "bumps" else CosineTilt()
            data = job.sweep(f"growth/{family}/{name}/{steps}", agents, env, seeds, steps, record=1)
            found.append(data.pseudo_regret.values[..., -1].astype(np.float64))
            errors.append(shared_error(data, "pseudo_regret").values[..., -1])
        return np.stack(found, axis=-1), np.stack(errors, axis=-1)

    def panel(family: str, title: str, modes: list[str]) -> Panel:
        curves = []
        for style, name in enumerate(learners):
            firsts = []
            for mode, values, error in zip(modes, *finals(family, name, modes), strict=True):
                fit = slope_interval(
                    np.array(lengths[-_FITTED:]), values[:, -_FITTED:], error[-_FITTED:]
                )
                label = f"{name}, {mode}: {fit.estimate:.2f} ± {(fit.high - fit.low) / 2:.2f}"
                regret = mean_interval(values).widened(error)
                firsts.append(regret.estimate[0])
                curves.append(Curve(label, lengths, regret, style, _MODES[mode]))
            # The bound's constant is unknown, so its line starts from the first point of `tight`.
            exponent, start = _LEARNERS[name][2](), firsts[0]
            line = start * (np.array(lengths) / lengths[0]) ** exponent
            curves.append(Curve(f"its bound's slope: {exponent:.2f}", lengths, line, style, ":"))
        return Panel(title, "Horizon T", "Final pseudo-regret", curves, log="xy")

    return Chart(
        f"α = 1, κ = 2. Separate runs with the papers' n for each T, told the span. "
        f"Means of {seeds} seeds, with 95% intervals. "
        f"The legends give exponents fitted to the {_FITTED} largest T.",
        [
            panel("tilt", "Cosine tilt", list(_MODES)),
            panel("bumps", "Bumps of width 1/n and height 1/n", job.size(list(_MODES), ["tight"])),
        ],
    )


def in_theory(job: Job) -> Chart:
    """The exponents of the regret bounds, as printed and as corrected."""

    def panel(title: str, xlabel: str, name: str, values: Column, **fixed: int) -> Panel:
        points = [fixed | {name: value} for value in np.asarray(values).tolist()]
        plain = [theory.uccrl_exponent(alpha=p["alpha"], dim=p["dim"]) for p in points]
        corrected, printed = (
            [theory.uccrl_kd_exponent(**p, as_printed=flag) for p in points]
            for flag in (False, True)
        )
        curves = [Curve("UCCRL", values, plain, 1)]
        if printed == corrected:
            curves.append(Curve("UCCRL-KD, which needs no correction", values, corrected, 0))
        else:
            curves.append(Curve("UCCRL-KD, corrected", values, corrected, 0, "--"))
            curves.append(Curve("UCCRL-KD, as printed", values, printed, 2))
        return Panel(title, xlabel, "Exponent of T", curves)

    return Chart(
        "Regret bounds grow as T to these powers, up to logarithms. They are Theorems 2 and 4 "
        "of the UCCRL-KD paper, and UCCRL's bound. Nothing is simulated.",
        [
            panel(
                "α = 1, d = 1", "Derivatives of the density, κ", "kappa", range(11), alpha=1, dim=1
            ),
            panel("κ = 2, d = 2", "Hölder exponent, α", "alpha", np.arange(1, 11) / 10, dim=2),
            panel("α = 1, κ = 2", "Dimension, d", "dim", range(1, 9), alpha=1),
        ],
    )
