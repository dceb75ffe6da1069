"""The contents of `experiment.json`. docs/reference/folders.md describes the format."""

from typing import NotRequired, TypedDict

import numpy as np

from uccrl_jax.sweeps.points import Label, Setting


class Code(TypedDict):
    """A summary of the package's own learner and environment, to notice edits to them."""

    operations: str  # a digest
    tables: list[float]  # a checksum of each


class Source(TypedDict):
    """A summary of the user's code, to notice edits where no point is shared."""

    python: str  # the version whose bytecode was read
    digests: dict[str, str]  # of each class or function


class Maker(TypedDict):
    """What a grid over an environment's settings leaves as it is."""

    given: dict[str, Setting]  # the other settings, and the name of the "environment"
    source: Source


class PointEntry(TypedDict):
    """One learner, environment and length of run."""

    key: str  # the fingerprint
    calls_out: bool  # whether the results depend on a callback
    revisions: dict[str, int]  # of the "learner" and the "environment"
    own: list[str]  # the settings whose text is only a name of the user's
    environment: str
    optimal_gain: float  # NaN if it is unknown
    gain_error: float
    is_error_estimated: bool
    reward_span: float
    horizon: int | None
    settings: dict[str, Setting]  # as resolved, with "learner" and "notes"
    marks: np.ndarray  # int64, the recorded steps
    family: str  # the user's label of the learner
    setting: str  # its place in its own grid, or ""
    given: dict[str, Setting]  # its settings as given, but for functions and those in a grid
    chosen: dict[str, Setting]  # its settings that are in a grid, with None for a function
    lacks: list[str]  # the dimensions "env.NAME" whose setting its environment does not have
    data: NotRequired[str]  # the name of the logged steps of a warm start
    env_key: NotRequired[str]  # the environment's own fingerprint; only in a sweep that is stored
    code: NotRequired[Code]  # likewise
    source: NotRequired[Source]  # likewise; of the learner, and its functions outside a grid
    maker: NotRequired[Maker]  # if a grid varies the environment


class Shard(TypedDict):
    """One of the parts into which a sweep's seeds are split."""

    index: int  # from 1 to `count`
    count: int
    all_seeds: str  # a digest of the whole sweep's seeds
    seeds: list[int]
    keys: list[str]  # of the points that were last asked for


class Layout(TypedDict):
    """The points that a `results.nc` of format 1 holds, which it does not say itself."""

    axes: dict[str, list[Label]]
    keys: list[str]


class Manifest(TypedDict):
    """A sweep's description: all that is needed to lay out its results."""

    format_version: int
    axes: dict[str, list[Label]]
    diagnostics: bool
    gap_regret: bool
    version: str | None  # the user's name for the code behind callbacks
    seeding: dict[str, object]  # the options of JAX that decide what a seed means
    traced_by: list[str] | None  # versions and options; None in format 1
    points: list[PointEntry]  # in row-major order
    holes: NotRequired[list[int]]  # the row-major places that have no point
    shard: NotRequired[Shard]
    first_layout: NotRequired[Layout]
