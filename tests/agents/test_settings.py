import jax
import numpy as np
import pytest

import uccrl_jax as uj
from tests.helpers import compilations, riverswim, walk

TILT, SMOOTH = uj.envs.CosineTilt(), (1, 2, 1, 1, 1)


def test_defaults_come_from_the_environment_and_the_horizon():
    agent = uj.UCCRLKD().resolve(TILT.spec, 10**6)
    assert (agent.cells, agent.kernel.order, agent.boundary) == ((32,), 4, "wrap")
    paper = uj.UCCRLKD(confidence="paper").resolve(TILT.spec, 10**6)
    assert (paper.cells, paper.kernel) == ((44,), uj.kernels.epanechnikov(4))
    assert float(agent.max_span) == pytest.approx(0.9, abs=1e-3)
    assert uj.UCCRL().resolve(TILT.spec, 10**4).cells == (10,)
    assert uj.UCCRL().resolve(riverswim().spec, 10**6).cells == (6,)


def test_defaults_for_a_problem_that_declares_nothing():
    agent = uj.UCCRLKD().resolve(walk().spec, 10**6)
    assert (agent.bandwidth, agent.boundary, agent.atoms) == ("rule", "reflect", True)
    assert agent.max_span is None


def test_a_policy_can_be_planned_under_the_largest_max_sweeps():
    agent = uj.UCCRL(cells=2, max_sweeps=2**31 - 1).resolve(TILT.spec, 1)
    memory, stats = agent.init(TILT.spec, None), agent.init_stats(TILT.spec)
    greedy = jax.eval_shape(agent.exploit, TILT.spec, memory, stats, np.int32(0))
    assert greedy.policy.shape == (2,)


def test_numbers_are_cast_so_that_they_trace_alike():
    agents = [uj.UCCRL(scale=x) for x in (1, 1.0, np.float64(1), jax.numpy.float32(1))]
    assert {jax.typeof(agent.scale) for agent in agents} == {jax.typeof(np.float32(1))}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"delta": 0}, r"delta must be in \(0, 1\)"),
        ({"delta": 1}, "delta"),
        ({"delta": np.nan}, "delta"),
        ({"delta": "0.1"}, "delta must be numeric"),
        ({"scale": -1}, "scale"),
        ({"scale": [1, 2]}, "scale must be one number"),
        ({"max_span": 0}, "max_span"),
        ({"cells": 0}, "cells"),
        ({"cells": 2.5}, "cells"),
        ({"cells": True}, "cells"),
        ({"confidence": "Tight"}, "unknown confidence 'Tight' .did you mean 'tight'"),
        ({"boundary": "mirror"}, "unknown boundary"),
    ],
)
def test_refuses_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        uj.UCCRLKD(**settings)


@pytest.mark.parametrize(
    ("settings", "env", "message"),
    [
        ({"cells": (4, 4)}, TILT, "cells has 2 entries"),
        ({"cells": 5, "bins": 12}, TILT, "multiple of cells"),
        ({"cells": 10**6}, TILT, "GiB.*lower cells"),
        ({"cells": 3}, riverswim(), "6 states are its cells"),
        ({"confidence": "certified"}, walk(), "needs the environment's smoothness"),
        ({"confidence": "paper"}, walk(), "needs the environment's smoothness"),
        ({"bandwidth": "bound"}, walk(), "needs the environment's smoothness"),
        ({"confidence": "certified", "bandwidth": "rule"}, TILT, "needs bandwidth='bound'"),
        ({"confidence": "certified", "kernel": uj.kernels.gaussian()}, TILT, "needs order 4"),
        ({"confidence": "paper", "kernel": uj.kernels.legendre(4)}, TILT, "C3"),
        ({"confidence": "certified", "boundary": "reflect"}, TILT, "cannot bound"),
        ({"confidence": "certified", "boundary": "wrap"}, walk(smoothness=SMOOTH), "cannot bound"),
    ],
)
def test_refuses_a_problem_before_compiling(settings, env, message):
    key = jax.random.key(0)
    with compilations() as seen, pytest.raises(ValueError, match=message):
        uj.run(uj.UCCRLKD(**settings), env, key, 100)
    assert not seen
