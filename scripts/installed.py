"""Install the project as its users do, into fresh environments, and use it outside the checkout.

    python -m scripts.installed             the manual's own lines, in one environment, as CI does
    python -m scripts.installed --release   a wheel and a git URL, on Python 3.11 and 3.12

Both first check what the wheel and the sdist hold. The git URL gives the last commit, and the rest
uses the working tree.
"""

import argparse
import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from pathlib import Path

from scripts import examples
from scripts.examples import NOTEBOOK, ROOT, Runner

PYTHONS = "3.11", "3.12"
SOURCES = "wheel", "git"
SMALL_RUN = """\
uccrl run --agent uccrl --steps 1e4 --seeds 4 --out runs/small
test -s runs/small/results.nc
test -s runs/small/regret.png
"""
IS_INSTALLED = "import sys, uccrl_jax; assert uccrl_jax.__file__.startswith(sys.prefix)"

# This halves the time to compile. It may change bits between batch sizes, but `check-device` asks
# for equal bits only at equal sizes, and allows for rounding between its two schedules.
QUICK_COMPILER = "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"


class Environment:
    """A fresh virtual environment, and shells in which it is active."""

    def __init__(self, python: str, folder: Path, variables: dict[str, str]) -> None:
        subprocess.run([python, "-m", "venv", folder], check=True)
        inherited = {name: x for name, x in os.environ.items() if name != "PYTHONPATH"}
        path = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        self.variables = inherited | variables | {"PATH": path, "PIP_QUIET": "1"}

    def shell(self, code: str, folder: Path) -> None:
        print(*(f"$ {line}" for line in code.splitlines()), sep="\n", flush=True)
        began = time.perf_counter()
        subprocess.run(["bash", "-e", "-c", code], cwd=folder, env=self.variables, check=True)
        print(f"That took {time.perf_counter() - began:.0f} s.", flush=True)

    def use(self, folder: Path, device_checks: list[str]) -> None:
        folder.mkdir()
        for code in (shlex.join(["python", "-c", IS_INSTALLED]), SMALL_RUN, *device_checks):
            try:
                self.shell(code, folder)
            finally:
                for report in folder.glob("*.md"):  # the manual sends the device's report to one
                    print(report.read_text(encoding="utf-8"), flush=True)
                    report.unlink()


def tracked_files() -> list[str]:
    names = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")
    return [name for name in names if (ROOT / name).is_file()]


def build(folder: Path) -> Path:
    """Build the sdist and from it the wheel, check what they hold, and return the wheel."""
    subprocess.run([sys.executable, "-m", "build", "--quiet", "--outdir", folder, ROOT], check=True)
    (sdist,), (wheel,) = folder.glob("*.tar.gz"), folder.glob("*.whl")
    tracked = tracked_files()
    with tarfile.open(sdist) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    check_contents(sdist, held, {x for x in tracked if not x.startswith(".ci/")} | {"PKG-INFO"})
    with zipfile.ZipFile(wheel) as archive:
        held = {name.rpartition(".dist-info/")[2] for name in archive.namelist()}
    about = {"METADATA", "RECORD", "WHEEL", "entry_points.txt", "licenses/LICENSE"}
    check_contents(wheel, held, {x for x in tracked if x.startswith("uccrl_jax/")} | about)
    return wheel


def check_contents(archive: Path, held: set[str], wanted: set[str]) -> None:
    if held != wanted:
        lacking, extra = sorted(wanted - held), sorted(held - wanted)
        sys.exit(f"{archive.name} lacks {lacking}, and should not hold {extra}")
    print(f"{archive.name} holds the {len(held)} files that it should.", flush=True)


def follow_the_manual(scratch: Path, variables: dict[str, str], checks_device: bool) -> None:
    checkout = scratch / "checkout"
    for name in tracked_files():
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, checkout / name)
    # It is where the manual's lines would make one, so that they install into it either way.
    fresh = Environment(sys.executable, checkout / ".venv", variables)
    for code in distinct(Runner.INSTALL):
        fresh.shell(code, checkout)
    fresh.use(scratch / "elsewhere", distinct(Runner.DEVICE) if checks_device else [])

    # The notebook's first cell installs only where the package is missing.
    cells = json.loads(NOTEBOOK.read_text(encoding="utf-8"))["cells"]
    first = next("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    folder = checkout / NOTEBOOK.parent.relative_to(ROOT)
    (folder / "first_cell.py").write_text(f"{first}\n{IS_INSTALLED}", encoding="utf-8")
    fresh.shell("pip uninstall --yes uccrl-jax\npython first_cell.py", folder)


def distinct(runner: Runner) -> list[str]:
    if not (blocks := examples.run_by(runner, *examples.PAGES)):
        sys.exit(f"The manual has no block for {runner.value}.")
    return list(dict.fromkeys(block.code for block in blocks))


def find_python(version: str) -> str:
    """pyenv hides the versions that are not selected."""
    command = [f"python{version}", "-c", "import sys; print(sys.executable)"]
    try:
        variables = os.environ | {"PYENV_VERSION": version}
        return subprocess.check_output(command, env=variables, text=True).strip()
    except (FileNotFoundError, subprocess.CalledProcessError):
        sys.exit(f"python{version} is not on the PATH.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--release", action="store_true")
    parser.add_argument("--python", choices=PYTHONS, help="with --release, only this version")
    parser.add_argument("--source", choices=SOURCES, help="with --release, only this source")
    parser.add_argument("--no-device", action="store_true", help="leave out `uccrl check-device`")
    options = parser.parse_args()
    if (options.python or options.source) and not options.release:
        parser.error("--python and --source are for --release")
    versions = [options.python] if options.python else PYTHONS
    pythons = {version: find_python(version) for version in versions if options.release}

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        # The commands' own cache, whose keys tell the versions of JAX apart, serves them all.
        variables = {"XDG_CACHE_HOME": str(scratch / "cache")}
        sources = {"wheel": str(build(scratch / "dist")), "git": f"git+{ROOT.as_uri()}"}
        if not options.release:
            quick = variables | {"XLA_FLAGS": QUICK_COMPILER}
            follow_the_manual(scratch, quick, checks_device=not options.no_device)
        kinds = [options.source] if options.source else SOURCES
        for version, kind in itertools.product(pythons, kinds):
            print(f"\nPython {version}, from {sources[kind]}", flush=True)
            fresh = Environment(pythons[version], scratch / f"venv-{version}-{kind}", variables)
            fresh.shell(shlex.join(["pip", "install", sources[kind]]), scratch)
            device_checks = [] if options.no_device else ["uccrl check-device"]
            fresh.use(scratch / f"use-{version}-{kind}", device_checks)
    print("Every installation works.")


if __name__ == "__main__":
    main()
