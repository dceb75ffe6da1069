"""The figures of docs/figures.md. A new one is one function, and its name in the table below."""

from collections.abc import Callable

from uccrl_jax.figures import estimates, exponents, regret, rooms
from uccrl_jax.figures.chart import Chart
from uccrl_jax.figures.job import Job

BY_NAME: dict[str, Callable[[Job], Chart]] = {
    "regret": regret.against_time,
    "growth": exponents.measured,
    "bounds": exponents.in_theory,
    "density": estimates.density,
    "confidence": estimates.confidence,
    "cells": regret.against_cells,
    "twin-rooms": rooms.twin_rooms,
    "moving-goal": rooms.moving_goal,
}
