"""Importing the modules that an experiment names, and showing the errors that come from them."""

import functools
import hashlib
import importlib
import importlib.util
import sys
import sysconfig
import traceback
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType

import uccrl_jax

_INSTALLED = {"site-packages", "dist-packages"}
_NOT_USERS = Path(sysconfig.get_path("stdlib")), Path(uccrl_jax.__file__).parent
_named: set[str] = set()


def find(name: str, folder: Path | None) -> object:
    """Import "module:name". A module in `folder`, or else in the present one, comes first."""
    module, _, attribute = (part.strip() for part in name.partition(":"))
    top, dot, rest = module.removesuffix(".py").partition(".")
    places = [str(place.resolve()) for place in (folder, Path.cwd()) if place is not None]
    _add_to_path(folder)
    try:
        if (own := PathFinder.find_spec(top, places)) is not None and own.origin is not None:
            top = _name_for(own)
        _named.add(top)
        found = importlib.import_module(top + dot + rest)
        return functools.reduce(getattr, attribute.split("."), found)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise ValueError(f"cannot import {name!r}: {error}") from error


def traceback_in(error: BaseException) -> str:
    """The traceback of the error's first cause that passes through users' code, from there on."""
    causes: list[BaseException] = [error]
    while (cause := causes[-1].__cause__) is not None and cause not in causes:
        causes.append(cause)
    for cause in reversed(causes):
        step = cause.__traceback__
        while step is not None and not _is_users(step.tb_frame):
            step = step.tb_next
        if step is not None:
            return "".join(traceback.format_exception(type(cause), cause, step, chain=False))
    return ""


def _is_users(frame: FrameType) -> bool:
    if str(frame.f_globals.get("__name__")).partition(".")[0] in _named - {"uccrl_jax"}:
        return True
    path = Path(frame.f_code.co_filename)
    is_library = _INSTALLED & set(path.parts) or any(map(path.is_relative_to, _NOT_USERS))
    return path.is_file() and not is_library


def _add_to_path(folder: Path | None) -> None:
    """So that modules find their neighbours, yet none replaces a part of the standard library."""
    importlib.invalidate_caches()
    if folder is not None and str(folder.resolve()) not in sys.path:
        installed = (i for i, entry in enumerate(sys.path) if _INSTALLED & set(Path(entry).parts))
        sys.path.insert(next(installed, len(sys.path)), str(folder.resolve()))
    if "" not in sys.path:
        sys.path.append("")


def _name_for(own: ModuleSpec) -> str:
    """The module's name, or if another module has that, one under which it has been loaded."""
    loaded = sys.modules.get(own.name)
    usual = importlib.util.find_spec(own.name) if loaded is None else loaded.__spec__
    if usual is not None and usual.origin == own.origin:
        return own.name
    alias = f"{own.name}_{hashlib.sha256(str(own.origin).encode()).hexdigest()[:8]}"
    if alias not in sys.modules:
        spec = importlib.util.spec_from_file_location(alias, own.origin)
        assert spec is not None
        assert spec.loader is not None
        _named.add(alias)
        sys.modules[alias] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[alias])
        except BaseException:
            del sys.modules[alias]
            raise
    return alias
