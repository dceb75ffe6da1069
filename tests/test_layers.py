import ast
from pathlib import Path

import uccrl_jax

LAYERS = [
    "core",
    "estimation",
    "planning",
    "envs",
    "agents",
    "engine",
    "sweeps",
    "saving",
    "analysis",
    "figures",
    "cli",
]


def test_imports_point_down():
    upward = []
    package = Path(uccrl_jax.__file__).parent
    for path in package.glob("*/**/*.py"):
        above = LAYERS[LAYERS.index(path.relative_to(package).parts[0]) + 1 :]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("uccrl_jax"):
                names = [f"{node.module}.{alias.name}".split(".")[1] for alias in node.names]
                upward += [(path.name, name) for name in names if name in above]
    assert not upward
