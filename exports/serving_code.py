"""The export of the scorer's code, and every module that it imports, as a package that runs without Slatewise."""

from __future__ import annotations

import re
from importlib.resources import files
from pathlib import Path

REQUIREMENTS = """\
# The scorer
faiss-cpu>=1.12,<2
numpy>=2.0,<3
onnxruntime>=1.20
safetensors>=0.5
scipy>=1.15
tokenizers>=0.21
# The server as well
click>=8.2
msgspec>=0.19
prometheus-client>=0.20
redis>=5.0.1
starlette>=0.46
uvicorn[standard]>=0.34
"""
DOCKERFILE = """\
# docker build -t slatewise-server . && docker run -p 8080:8080 -e SLATEWISE_TOKEN slatewise-server
# To change releases with no restart, add -v "$PWD:/scorer:ro", and export to this folder again.
FROM python:3.14-slim-trixie
COPY requirements.txt /
RUN pip install --no-cache-dir --requirement /requirements.txt tzdata
COPY . /scorer
WORKDIR /scorer
USER nobody
EXPOSE 8080
ENTRYPOINT ["python", "-m", "kernel.server", "--host", "0.0.0.0"]
"""
_IMPORT = re.compile(r"^(\s*from )slatewise((?:\.\w+)*) import (\([^)]*\)|.*)", re.MULTILINE)


def copy(package: Path) -> None:
    """Write the package, whose name is the folder's.

    Its entry points are `from <name>.scorer import Scorer` and `python -m <name>.server`.
    """
    root, waiting = files("slatewise"), [("serving", "server", "exported")]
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
    (package / "server.py").write_text(
        'from .serving.server.exported import main\n\nif __name__ == "__main__":\n    main()\n'
    )


def _made_relative(code: str, depth: int) -> str:
    return _IMPORT.sub(lambda found: f"{found[1]}{'.' * depth}{found[2][1:]} import {found[3]}", code)
