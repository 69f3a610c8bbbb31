"""The export of the scorer's code, and every module that it imports, as a package that runs without Slatewise."""

from __future__ import annotations

import re
from importlib.resources import files
from pathlib import Path

_IMPORT = re.compile(r"^(\s*from )slatewise((?:\.\w+)*) import (\([^)]*\)|.*)", re.MULTILINE)


def copy(package: Path) -> None:
    """Write the package, whose name is the folder's. `from <name>.scorer import Scorer` is its entry point."""
    root, waiting = files("slatewise"), [("serving", "scorer")]
    while waiting:
        *folders, name = module = waiting.pop()
        source, target = root.joinpath(*folders, f"{name}.py"), package.joinpath(*folders, f"{name}.py")
        if not source.is_file() or target.exists():  # a name that is imported need not be a module
            continue
        code = source.read_text("utf-8")
        for _, parent, names in _IMPORT.findall(code):
            path = tuple(parent.split(".")[1:])
            waiting += [path, *((*path, each) for each in re.findall(r"\w+", names))]
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(_made_relative(code, len(module)), "utf-8")
    for folder in (package, *(path for path in package.rglob("*") if path.is_dir())):
        (folder / "__init__.py").touch()
    (package / "scorer.py").write_text('from .serving.scorer import Scorer\n\n__all__ = ["Scorer"]\n')


def _made_relative(code: str, depth: int) -> str:
    return _IMPORT.sub(lambda found: f"{found[1]}{'.' * depth}{found[2][1:]} import {found[3]}", code)
