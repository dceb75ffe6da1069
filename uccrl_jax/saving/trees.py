"""Trees as JSON and named arrays, and back.

A file can name only the classes in the tables below. Whatever else a tree held is rebuilt after a
model that the user supplies, which gives the code, while the file gives the numbers.
"""

import dataclasses
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax import agents
from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Pytree
from uccrl_jax.core.random import as_numbers, is_key
from uccrl_jax.core.smoothness import Smoothness
from uccrl_jax.core.sums import Sum
from uccrl_jax.engine.diagnostics import Diagnostics
from uccrl_jax.engine.gap_regret import GapTotal
from uccrl_jax.engine.returns import ReturnTally
from uccrl_jax.engine.state import Logged, Streams
from uccrl_jax.envs.actions import BoxActions, FiniteActions
from uccrl_jax.envs.box import Box
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation import kernels
from uccrl_jax.saving.archive import Json
from uccrl_jax.sweeps.points import stable_repr

CLASSES: Mapping[str, type] = {
    **agents.BY_NAME,
    "spec": Spec,
    "box": Box,
    "finite-actions": FiniteActions,
    "box-actions": BoxActions,
    "smoothness": Smoothness,
    "kernel": type(kernels.epanechnikov()),
    "boxes": type(kernels.boxes()),
    "streams": Streams,
    "logged": Logged,
    "sum": Sum,
    "diagnostics": Diagnostics,
    "gap-total": GapTotal,
    "return-tally": ReturnTally,
}
"""Files hold these names, and those of the classes' fields. A new field needs a default."""

_NAMES = {kind: name for name, kind in CLASSES.items()}
_ARRAYS = np.ndarray, np.generic, jax.Array, jax.ShapeDtypeStruct


class MissingModelError(Exception):
    """The tree held something of the user's own, and no model for it was given."""


class MisfitError(Exception):
    """The file and the model, or the file and this version's classes, differ in their layout."""


class Writer:
    """Describes values in JSON, and collects their arrays."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def value(self, name: str, value: Any) -> Json:
        if isinstance(value, _ARRAYS):
            return self._array(name, value)
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if type(value) in (tuple, list):
            items = [self.value(f"{name}[{i}]", x) for i, x in enumerate(value)]
            return {type(value).__name__: items}
        if type(value) is dict and all(type(key) is str for key in value):
            return {"dict": {key: self.value(f"{name}[{key!r}]", x) for key, x in value.items()}}
        if type(value) not in _NAMES and not isinstance(value, agents.Agent):
            return {"own": _kind(value), "text": _text(value), **self.leaves(name, value)}
        fields = {key: self.value(f"{name}.{key}", getattr(value, key)) for key in _fields(value)}
        if type(value) in _NAMES:
            return {"class": _NAMES[type(value)], "fields": fields}
        return {"own": _kind(value), "fields": fields}

    def leaves(self, name: str, tree: object) -> dict[str, Json]:
        """Only the arrays of a tree, by their paths in it."""
        found = _numbers(tree).items()
        return {"leaves": {path: self.value(name + path, leaf) for path, leaf in found}}

    def _array(self, name: str, x: Any) -> Json:
        numbers = np.asarray(as_numbers(x))
        # NumPy's files lack types such as bfloat16.
        self.arrays[name] = numbers.view(f"u{x.itemsize}") if numbers.dtype.kind == "V" else numbers
        if is_key(x):
            return {"array": name, "key": str(jax.random.key_impl(x))}
        if isinstance(x, np.generic):  # which a static field may hold, since it is hashable
            return {"array": name, "dtype": x.dtype.name, "scalar": True}
        return {"array": name, "dtype": x.dtype.name, "weak": getattr(x, "weak_type", False)}


@dataclasses.dataclass(frozen=True)
class Reader:
    """Rebuilds the values that a `Writer` described."""

    arrays: dict[str, np.ndarray]

    def value(self, name: str, entry: Json, model: Any = None) -> Any:
        """`model` is a value like the one that was saved. It is read only for the user's parts."""
        match entry:
            case {"array": _}:
                return self._array(entry)
            case {"float": text}:
                return float(text)
            case {"tuple": items} | {"list": items}:
                models = dict(enumerate(model)) if isinstance(model, tuple | list) else {}
                found = [self.value(f"{name}[{i}]", x, models.get(i)) for i, x in enumerate(items)]
                return tuple(found) if "tuple" in entry else found
            case {"dict": items}:
                models = model if isinstance(model, dict) else {}
                return {k: self.value(f"{name}[{k!r}]", x, models.get(k)) for k, x in items.items()}
            case {"class": kind, "fields": fields}:
                if kind not in CLASSES:
                    raise MisfitError(f"{name} is a {kind!r}, which this version lacks")
                return self._instance(name, CLASSES[kind], fields, model)
            case {"own": kind}:
                return self._own(name, kind, entry, model)
        return entry

    def leaves(
        self,
        name: str,
        entry: Json,
        model: object,
        fits: Callable[[Any, Any], bool] = lambda saved, like: True,
    ) -> Any:
        """The model, with its arrays replaced by those that `Writer.leaves` described."""
        saved = {path: self.value(name + path, x) for path, x in entry["leaves"].items()}
        wanted = _numbers(model)
        if odd := sorted(saved.keys() ^ wanted.keys()):
            raise MisfitError(f"it has {'an extra' if odd[0] in saved else 'no'} {name}{odd[0]}")
        for path, like in wanted.items():
            if not fits(saved[path], like):
                was, now = map(checks.outline, (saved[path], like))
                raise MisfitError(f"{name}{path} was {was}, and is now {now}")
        return jax.tree.map_with_path(lambda at, x: saved.get(jax.tree_util.keystr(at), x), model)

    def _own(self, name: str, kind: str, entry: Json, model: object) -> object:
        if model is not None and kind != _kind(model):
            raise MisfitError(f"{name} was a {kind}, not a {_kind(model)}")
        if model is None or type(model) in _NAMES:  # a stock kernel is a function too
            raise MissingModelError(f"{name} is a {kind} of your own")
        if "fields" in entry:
            return self._instance(name, type(model), entry["fields"], model)
        # Not an error, which would lock a file for good over an object whose text varies.
        if entry["text"] != (text := _text(model)):
            message = f"{name} was saved as {entry['text']}, but is taken to be {text}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return self.leaves(name, entry, model)

    def _instance(self, name: str, kind: Any, saved: dict[str, Json], model: object) -> object:
        if odd := sorted(saved.keys() - set(_fields(kind))):
            raise MisfitError(f"{name} has a setting {odd[0]}, which {kind.__name__} lacks")
        fields = {
            key: self.value(f"{name}.{key}", x, getattr(model, key, None))
            for key, x in saved.items()
        }
        if not issubclass(kind, Pytree):
            return kind(**fields)
        # Resolved or batched settings would not pass the checks that a user's do.
        if type(model) is kind and kind not in _NAMES:
            return model._replace(**fields)  # type: ignore[attr-defined]
        added = {one.name: one for one in dataclasses.fields(kind) if one.name not in fields}
        defaults = {key: _default(one) for key, one in added.items()}
        return object.__new__(kind)._replace(**defaults, **fields)

    def _array(self, entry: Json) -> jax.Array | np.ndarray:
        x = self.arrays[entry["array"]]
        if "key" in entry:
            return jax.random.wrap_key_data(jnp.asarray(x), impl=entry["key"])
        x = x.view(jnp.dtype(entry["dtype"]))
        if "scalar" in entry:
            return x[()]
        if jax.dtypes.canonicalize_dtype(x.dtype) != x.dtype:
            return x  # without jax_enable_x64, JAX would round it in silence
        if entry["weak"]:  # it came from a Python number, and takes the type of what it meets
            return jnp.full(x.shape, x.dtype.type(0).item()).at[...].set(x)
        return jax.device_put(x)


def _fields(thing: Any) -> list[str]:
    if names := getattr(thing, "_fields", None):
        return list(names)
    is_stock = (thing if isinstance(thing, type) else type(thing)) in _NAMES
    return [one.name for one in dataclasses.fields(thing) if one.init or not is_stock]


def _default(setting: dataclasses.Field[object]) -> object:
    check = setting.metadata.get("check")
    if check is None or setting.default is None:
        return setting.default
    return check(setting.name, setting.default)


def _numbers(tree: object) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {
        jax.tree_util.keystr(path): x
        for path, x in leaves
        if isinstance(x, _ARRAYS) or type(x) in (bool, int, float)
    }


def _kind(value: object) -> str:
    is_function = callable(value) and not isinstance(value, agents.Agent)
    return "function" if is_function else type(value).__name__


def _text(value: object) -> str | None:
    """The text of a constant, such as a member of an enum. Code may be edited, so it has none."""
    if callable(value) or not jax.tree_util.all_leaves([value]):
        return None
    return stable_repr(value)
