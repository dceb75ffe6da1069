"""The logged steps with which a sweep's runs start."""

import hashlib
from collections.abc import Collection, Mapping
from typing import NamedTuple

from uccrl_jax.core import checks
from uccrl_jax.core.compiler.signature import digest
from uccrl_jax.engine.steps import Data, Steps, checked_data
from uccrl_jax.envs.base import Env, spec_outline


class Log(NamedTuple):
    steps: Steps
    name: str  # which tells it from any other, in folders and in messages


def by_env(
    data: Data | Mapping[object, Data | None] | None, labels: Collection[str]
) -> dict[str, Data | None]:
    """The `data` of each environment. A single one has the label ""."""
    if not isinstance(data, Mapping) or list(labels) == [""]:
        return dict.fromkeys(labels, data)  # type: ignore[arg-type]
    given = {checks.choice("label in data", str(label), labels): x for label, x in data.items()}
    if lacking := [label for label in labels if label not in given]:
        raise ValueError(f"data has nothing for the env {lacking[0]!r}: give None for a cold start")
    return given


def checked_log(data: Data | None, env: Env, label: str) -> Log | None:
    """None for a cold start, which an empty log is too."""
    if data is None:
        return None
    try:
        steps = checked_data(data, spec_outline(env))
    except ValueError as error:
        raise ValueError(f"for the env {label!r}, " * bool(label) + str(error)) from None
    code = hashlib.sha256(repr(list(map(digest, steps))).encode()).hexdigest()[:12]
    count = len(steps.obs)
    return Log(steps, f"{count:,} steps with the digest {code}") if count else None
