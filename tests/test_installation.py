"""Rollick trains when it is installed away from the checkout, with only the packages of the base install."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from rollick.cluster.ray_node import TESTED_VERSION

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def run(*command, status=0):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=variables)
    assert done.returncode == status, done.stderr
    return done


def link_installed(requirements, site):
    """Links these packages and what they need from the tests' own environment, so that nothing is downloaded."""
    for requirement in map(Requirement, requirements):
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        package = importlib.metadata.distribution(requirement.name)
        names = {file.parts[0] for file in package.files} - {"..", "__pycache__"}
        if missing := [name for name in names if not (site / name).exists()]:
            for name in missing:
                (site / name).symlink_to(package.locate_file(name))
            link_installed(package.requires or [], site)


def as_wheel(source):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", source)  # by way of the sdist
    return next(Path("dist").glob("*.whl"))


def as_git_url(source):
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid", *words)
    return f"git+{source.as_uri()}"


def names_in(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return sorted(archive.namelist())


@pytest.mark.service
def test_a_base_install_trains_and_says_what_torch_needs(tmp_path):
    source, home = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    pip = sys.executable, "-m", "pip", "--disable-pip-version-check"
    offline = "--no-index", "--no-deps", "--no-cache-dir"
    run(*pip, "wheel", *offline, "--no-build-isolation", "--wheel-dir", "wheels", as_git_url(source))
    assert names_in(next(Path("wheels").glob("*.whl"))) == names_in(as_wheel(source))  # so one install stands for both
    shutil.rmtree(source)
    venv.create(home, symlinks=True)
    run(*pip, "--python", home / "bin" / "python", "install", *offline, *Path("wheels").glob("*.whl"))
    link_installed(PROJECT["dependencies"], next(home.glob("lib/*/site-packages")))

    command = home / "bin" / "rollick"
    assert str(home) in run(home / "bin" / "python", "-c", "import rollick; print(rollick.__file__)").stdout
    summary = json.loads(run(command, "train", "CartPole-v1", "--json").stdout)
    assert summary["backend"] == "compiled" and summary["reward_mean"] > 200
    assert json.loads(run(command, "eval", summary["run"], "--json").stdout)["reward_mean"] > 200
    assert json.loads(run(command, "report", summary["run"], "--json").stdout)["groups"][0]["iqm"] > 200
    assert "[torch]" in run(command, "train", "CartPole-v1", "net.backend=torch", status=2).stderr


def test_the_ray_extra_allows_only_the_version_whose_private_api_is_patched():
    (ray,) = (each for each in map(Requirement, PROJECT["optional-dependencies"]["ray"]) if each.name == "ray")
    major, minor = map(int, TESTED_VERSION.split("."))
    assert [f"{major}.{minor + step}.0" in ray.specifier for step in (-1, 0, 1)] == [False, True, False]
