"""The installation methods in docs/install.md."""

import json
import os
import re
import shutil
import subprocess
import tomllib
import venv
from pathlib import Path

import pytest

from tests.platform.journey import SHORT, assert_finished_and_detects, assert_pages_open
from tests.stack import Stack

ROOT = Path(__file__).parents[2]
VERSION = (ROOT / ".python-version").read_text().strip()


def run(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A new repository with the working tree's files that git does not ignore, committed or not."""
    directory = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    run("git", "init", "--quiet", cwd=directory)
    run("git", "add", ".", cwd=directory)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
    run("git", *identity, "commit", "--quiet", "--message", "All", cwd=directory)
    return directory


@pytest.fixture(scope="module")
def environment():
    """Environment variables with the Makefile's uv on PATH, and no override of its choice of Python."""
    run(ROOT / "scripts/uv", "--version")
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "UV_PYTHON", "TORCH")}
    return variables | {"PATH": f"{ROOT}/.uv/bin:{variables['PATH']}", "UV_PYTHON_DOWNLOADS": "never"}


def install_tool(source, directory, environment, line, cwd):
    """Run a command line from the docs, and return the site-packages directory that it creates."""
    tool_directories = {"UV_TOOL_DIR": str(directory), "UV_TOOL_BIN_DIR": str(directory / "bin")}
    command = line.replace("git+URL", f"git+{source.as_uri()}")
    pinned = {"UV_CONSTRAINT": str(source / "constraints.txt")}  # Otherwise each new release is downloaded.
    result = subprocess.run(
        command, shell=True, cwd=cwd, env=environment | tool_directories | pinned, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert set(re.findall(r"Building (\S+)", result.stderr)) <= {"immlab"}
    return directory / f"immlab/lib/python{VERSION}/site-packages"


def read_record(packages):
    (record,) = packages.glob("immlab-*.dist-info/RECORD")
    return {line for line in record.read_text().splitlines() if not re.match(r"\.\.|immlab-.*dist-info", line)}


@pytest.mark.slow
def test_uv_installs_the_same_working_command_from_a_clone_and_a_git_url(
    source, environment, tmp_path, synthetic_directory
):
    from_clone, from_url = re.findall(r"^uv tool install .*", (ROOT / "docs/install.md").read_text(), re.MULTILINE)
    installed = read_record(install_tool(source, tmp_path / "clone", environment, from_clone, source))
    assert read_record(install_tool(source, tmp_path / "url", environment, from_url, tmp_path)) == installed
    assert {line.partition("/")[0] for line in installed} == {"detector", "webapp", "worker"}

    with Stack(tmp_path / "home", {"PYTHONPATH": ""}, program=[tmp_path / "url/bin/immlab"]) as stack:
        assert_finished_and_detects(
            stack, stack.launch(stack.add_dataset(synthetic_directory), SHORT), synthetic_directory
        )
        assert "/static/css/app.css" in assert_pages_open(stack, "/runs/1", "/static/plotly/plotly.min.js")
    for directory in ("clone", "url"):
        shutil.rmtree(tmp_path / directory)  # gigabytes, where uv cannot link to its cache


@pytest.fixture
def make(tmp_path, environment):
    """Return a function that runs `make install` in a project with our Makefile and scripts but no dependencies."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    for name in ("Makefile", ".python-version", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "empty.py").touch()
    (tmp_path / "pyproject.toml").write_text(
        '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
        '[project]\nname = "empty"\nversion = "1"\n[tool.hatch.build]\ninclude = ["empty.py"]\n'
    )
    variables = {name: value for name, value in environment.items() if not name.startswith(("MAKE", "VENV"))}

    def install(*assignments):
        command = ["make", "install", *assignments]
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    return install


@pytest.mark.slow
def test_an_old_environment_is_rebuilt_once(make, tmp_path):
    venv.create(tmp_path / ".venv", symlinks=True)
    (tmp_path / ".venv/left-over").touch()
    assert "Installing" in make().stderr
    assert not (tmp_path / ".venv/left-over").exists()
    assert not (tmp_path / ".venv.previous").exists()
    assert run(tmp_path / ".venv/bin/python", "-I", "-c", "import empty, sys; print(sys.version)").startswith(VERSION)
    second_result = make()
    assert (second_result.returncode, second_result.stdout, second_result.stderr) == (0, "", "")


@pytest.mark.slow
def test_a_failed_or_killed_switch_of_the_pytorch_build_keeps_the_environment(make, tmp_path):
    make().check_returncode()
    (tmp_path / ".venv/user-package").touch()
    result = make("TORCH=no-such-build")
    assert result.returncode
    assert "The previous environment in .venv is unchanged." in result.stderr
    assert (tmp_path / ".venv/user-package").exists()
    assert make().stderr == ""

    # This is the state after SIGKILL during a switch.
    (tmp_path / ".venv/.replacing").touch()
    (tmp_path / ".venv").rename(tmp_path / ".venv.previous")
    (tmp_path / ".venv").mkdir()
    make().check_returncode()
    assert (tmp_path / ".venv/user-package").exists()
    assert not (tmp_path / ".venv.previous").exists()
    assert run(tmp_path / ".venv/bin/python", "-I", "-c", "import empty; print('imported')") == "imported\n"


@pytest.mark.slow
def test_a_missing_interpreter_gets_one_message_and_costs_no_environment(make, tmp_path):
    venv.create(tmp_path / ".venv", symlinks=True)
    (tmp_path / ".python-version").write_text("3.99\n")
    result = make()
    (message,) = (line for line in result.stderr.splitlines() if not line.startswith("make"))
    assert result.returncode and message.startswith("immlab needs Python 3.99.")
    assert (tmp_path / ".venv/pyvenv.cfg").exists()


def test_a_directory_that_is_no_environment_is_never_cleared(make, tmp_path):
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv/mine").touch()
    assert "not a virtual environment" in make().stderr
    assert (tmp_path / ".venv/mine").exists()


def test_every_file_names_the_same_python():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert re.fullmatch(r"3\.\d+", VERSION)
    assert project["project"]["requires-python"] == f"=={VERSION}.*"
    assert project["tool"]["ruff"]["target-version"] == f"py{VERSION.replace('.', '')}"
    assert project["tool"]["mypy"]["python_version"] == VERSION
    for file in ("Dockerfile", "README.md", "docs/install.md"):
        assert set(re.findall(r"[Pp]ython[ :](3\.\d+)", (ROOT / file).read_text())) == {VERSION}, file


def test_the_image_is_given_the_files_that_its_build_runs():
    context_entries = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    assert (
        {"scripts", "constraints.txt"}
        <= set(re.findall(r"/source/([\w.]+)", (ROOT / "Dockerfile").read_text()))
        <= context_entries
    )


@pytest.mark.slow
def test_the_install_and_start_commands_of_the_image_work(source, environment, tmp_path):
    """Run the Dockerfile's own lines on its build context. A new environment replaces the image's system Python."""
    context = tmp_path / "context"
    context.mkdir()
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (source / name).copy(context / name, preserve_metadata=True)
    dockerfile = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    (install_command,) = re.findall(r"^RUN (.* pip install .*)", dockerfile, re.MULTILINE)
    (start_command,) = map(json.loads, re.findall(r"^CMD (.*)", dockerfile, re.MULTILINE))
    prefix = tmp_path / "python"
    venv.create(prefix, symlinks=True)
    result = subprocess.run(
        install_command.replace("/source", str(context)),
        shell=True,
        env=environment | {"UV_PYTHON": str(prefix / "bin/python")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert set(re.findall(r"Building (\S+)", result.stderr)) == {"immlab"}
    assert list(prefix.glob("lib/*/site-packages/psycopg"))

    program, subcommand, *options = start_command
    assert subcommand == "serve"
    options += ["--host", "127.0.0.1"]  # The last value wins, so the test listens on loopback only.
    with Stack(tmp_path / "home", {"PYTHONPATH": ""}, options, program=[prefix / "bin" / program]) as stack:
        assert len(stack.get("/api/workers")["workers"]) == 2
        assert "/static/css/app.css" in assert_pages_open(stack, "/runs")
    shutil.rmtree(prefix)


def test_the_constraints_are_pins_and_no_addresses():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    assert lines
    assert all("==" in line and "/" not in line for line in lines)


def test_the_migrations_match_the_models(db):
    from django.core.management import call_command

    assert call_command("makemigrations", "--check", "--dry-run", verbosity=0) is None
