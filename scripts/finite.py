"""Regret on the standard finite benchmarks, for docs/explanation/kernel-ucrl.md: `python scripts/finite.py`."""

import math

import uccrl_jax as uj

ENVS = {
    "River, 6": uj.envs.RiverSwim(states=6),
    "River, 25": uj.envs.RiverSwim(states=25),
    "Four rooms": uj.envs.GridRooms(rooms=4),
    "Two rooms": uj.envs.GridRooms(rooms=2),
}
SETS = {
    "UCCRL": "tight",
    "UCRL2B": "bernstein",
    "KL-UCRL": "kl",
    "UCRL3": "ucrl3",
}
# As published, these are not told the span.
AGENTS = {name: uj.UCCRL(confidence=sets, max_span=math.inf) for name, sets in SETS.items()}

if __name__ == "__main__":
    agents = AGENTS | {"PSRL": uj.PSRL(max_span=math.inf), "KernelUCRL": uj.KernelUCRL()}
    data = uj.sweep(agents, ENVS, seeds=16, steps=100_000, record=1)
    print(uj.to_markdown(uj.report(data), across="env"))
    print(data.unconverged.sum("seed").to_pandas().T)
