import ast
import subprocess
import sys
import tarfile
import zipfile
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The source package of this checkout, whatever else it holds, and the wheel that is built from that."""
    folder = tmp_path_factory.mktemp("built")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", folder], cwd=ROOT, check=True)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as source:
        source.extractall(folder / "source", filter="data")
    (source,) = (folder / "source").iterdir()
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=source, check=True)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder / "site")
    return source, folder / "site"


def test_the_source_package_holds_only_the_product(built):
    packages = {path.name for path in (ROOT / "src/slatewise").iterdir() if path.is_symlink()}
    others = {path.name for path in built[0].iterdir()} - packages
    assert others == {"src", "pyproject.toml", "README.md", "LICENSE", "PKG-INFO", ".gitignore"}


def test_the_wheel_installs_one_package_with_every_file_of_it(built):
    assert [path.name for path in built[1].iterdir() if "dist-info" not in path.name] == ["slatewise"]
    wanted = [file for link in (ROOT / "src/slatewise").iterdir() for file in link.rglob("*.*") if link.is_symlink()]
    wanted = [file.relative_to(ROOT / "src") for file in wanted if not {"__pycache__", "deploy"} & set(file.parts)]
    assert len(wanted) > 100 and not [file for file in wanted if not (built[1] / file).exists()]


def test_the_wheel_works_beside_a_teams_own_packages_of_the_same_names(built, tmp_path):
    for name in ("jobs", "models", "features", "scoring", "infra"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise ImportError('theirs')")
    code = f"import sys; sys.path[1:1] = [{str(built[1])!r}]"
    code += "; import slatewise.jobs.night.evaluate as job; print(job.__file__)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).startswith(str(built[1]))


def test_no_two_classes_have_one_name():
    sources = (file for link in (ROOT / "src/slatewise").iterdir() if link.is_symlink() for file in link.rglob("*.py"))
    classes = Counter(
        node.name for file in sources for node in ast.parse(file.read_text()).body if isinstance(node, ast.ClassDef)
    )
    assert len(classes) > 100 and not [name for name, count in classes.items() if count > 1]
