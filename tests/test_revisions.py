"""A folder must never mix the numbers of two versions of a learner or a benchmark."""

import re
from pathlib import Path

import numpy as np
import pytest

import uccrl_jax as uj
from tests import revisions
from tests.helpers import reference

CASES = revisions.cases()


def check(name, thing):
    pinned = reference("revisions").get(name, {}).get(str(thing.revision))
    assert pinned, "a new revision or case: record it with `python -m tests.revisions`"
    np.testing.assert_allclose(
        revisions.numbers(thing),
        pinned,
        rtol=1e-4,
        atol=1e-6,
        err_msg=f"the numbers of {name} have changed: raise {type(thing).__name__}.revision",
    )


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_numbers_change_only_with_the_revision(name):
    check(name, CASES[name])


@pytest.mark.slow
def test_an_edit_to_a_learner_is_noticed(monkeypatch):
    class Edited(uj.KernelUCRL, kw_only=True):
        """A subclass, so that its program is not the cached one."""

    monkeypatch.setattr(uj.KernelUCRL, "allowance", lambda self, visits: visits)
    with pytest.raises(AssertionError, match=r"raise Edited\.revision"):
        check("kernel-ucrl", Edited(cells=6, scale=0.3))


def test_the_version_is_the_changelogs_newest():
    changelog = (Path(__file__).parents[1] / "CHANGELOG.md").read_text(encoding="utf-8")
    assert re.search(r"^## (\S+)", changelog, re.MULTILINE)[1] == uj.__version__
