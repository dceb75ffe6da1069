"""How regret grows with the length T of a run: as measured, and as the theorems have it."""

import numpy as np

from uccrl_jax.agents import UCCRL, UCCRLKD
from uccrl_jax.analysis.statistics import mean_interval, slope_interval
from uccrl_jax.core import theory
from uccrl_jax.envs import CosineTilt, Ripples
from uccrl_jax.figures.chart import Chart, Column, Curve, Panel, power
from uccrl_jax.figures.job import Job

_LEARNERS: dict[str, tuple[type[UCCRL | UCCRLKD], float]] = {
    "UCCRL-KD": (UCCRLKD, theory.uccrl_kd_exponent()),
    "UCCRL": (UCCRL, theory.uccrl_exponent()),
}
_MODES = {"tight": "-", "paper": "--"}
_FITTED = 4
_SLOPE = 16  # nθ


def measured(job: Job) -> Chart:
    """Final regret on the cosine tilt against T, with fitted exponents beside the papers'."""
    seeds, lengths = 4, job.size([10**k for k in range(4, 10)], [1000, 4000, 16_000, 64_000])
    curves = []
    for style, name in enumerate(list(_LEARNERS)[: job.size(2, 1)]):
        kind, exponent = _LEARNERS[name]
        agents, options = {m: kind(confidence=m) for m in _MODES}, {"record": 1, "gap_regret": True}
        runs = [
            job.sweep(f"growth/{name}/{steps}", agents, CosineTilt(), seeds, steps, **options)
            for steps in lengths
        ]
        finals = np.stack([data.gap_regret.values[..., -1] for data in runs], axis=-1)
        for mode, values in zip(_MODES, finals, strict=True):
            curves.append(_fitted(f"{name}, {mode}", lengths, values, style, _MODES[mode]))
        # The bound's constant is unknown, so its line starts from the first point of `tight`.
        line = finals[0, :, 0].mean() * (np.array(lengths) / lengths[0]) ** exponent
        curves.append(Curve(f"its bound's slope: {exponent:.2f}", lengths, line, style, ":"))
    return Chart(
        f"α = 1, κ = 2. Separate runs with the default cells for each T, told the span. "
        f"Means of {seeds} seeds, with 95% intervals. "
        f"The legend gives exponents fitted to the {_FITTED} largest T.",
        [Panel("Cosine tilt", "Length of the run, T", "Final gap regret", curves, log="xy")],
    )


def worst_case(job: Job) -> Chart:
    """Regret on the ripples, and on the worst of their family: where smoothness pays."""
    seeds, top, counts = job.size((4, 8, [16 * 2**k for k in range(6)]), (2, 5, [32]))
    steps = np.logspace(top - 4, top, 9).round().astype(int)
    shown = counts[len(counts) // 2]
    options = {"record": steps, "gap_regret": True}

    def regret(name: str, kind: type[UCCRL | UCCRLKD], kappa: int, n: int) -> np.ndarray:
        """[seed, T]."""
        env = Ripples(n=n, theta=_SLOPE / n, kappa=kappa)
        data = job.sweep(f"ripples/{name}/{n}", kind(cells=n), env, seeds, steps[-1], **options)
        return data.gap_regret.values[0]

    learners: list[tuple[str, type[UCCRL | UCCRLKD], int, int]] = [("UCCRL", UCCRL, 2, 1)]
    for kappa, style in job.size([(0, 2), (2, 0), (4, 3)], [(2, 0)]):
        learners.append((f"UCCRL-KD, κ = {kappa}", UCCRLKD, kappa, style))
    found = [np.array([regret(*x[:3], n) for n in counts], np.float64) for x in learners]
    one, shares, worst = [], [], []
    for (name, *_, style), values in zip(learners, found, strict=True):
        one.append(Curve(name, steps, mean_interval(values[counts.index(shown)]), style))
        share = values[..., -1].T / found[0][..., -1].mean(axis=1)
        shares.append(Curve(name, counts, mean_interval(share), style))
        hardest = values[values.mean(axis=1).argmax(axis=0), :, np.arange(len(steps))].T
        worst.append(_fitted(name.removeprefix("UCCRL-KD, "), steps, hardest, style, points=7))
    one.append(Curve("Random play", steps, steps * _SLOPE / shown / 8, 6, ":"))
    return Chart(
        f"Ripples with θ = {_SLOPE}/n, which all have the same Lipschitz constants in the state. "
        f"Each learner has n cells, tight radii and the span. Means of {seeds} seeds, with 95% "
        "intervals. The last legend gives exponents fitted to the last three decades.",
        [
            Panel(f"n = {shown}", "Step", "Gap regret", one, log="xy"),
            Panel(f"After {power(steps[-1])} steps", "n", "Share of UCCRL's", shares, "x", counts),
            Panel("The worst n at each step", "Step", "Gap regret", worst, "xy"),
        ],
    )


def _fitted(
    name: str,
    steps: Column,
    values: np.ndarray,
    style: int,
    dashes: str = "-",
    points: int = _FITTED,
) -> Curve:
    """The mean of values [seed, T], labelled with the exponent of its last points."""
    values = values.astype(np.float64)
    fit = slope_interval(np.asarray(steps)[-points:], values[:, -points:])
    label = f"{name}: {fit.estimate:.2f} ± {(fit.high - fit.low) / 2:.2f}"
    return Curve(label, steps, mean_interval(values), style, dashes)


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
