"""The files around the code keep their promises."""

import ast
import os
import re
import shutil
import socket
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


def test_every_dependency_is_pinned_by_name_and_version_alone():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    pins = {canonicalize_name(name): version for name, version in pins.items()}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for wanted in map(Requirement, project["dependencies"] + project["optional-dependencies"]["dev"]):
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier


@pytest.mark.parametrize("page", ["docs/running.md", ".env.example"])
def test_every_setting_is_described(page):
    source = (ROOT / "memorybase/site/settings.py").read_text()
    names = set(re.findall(r'environment\.\w+\(\s*"([A-Z0-9_]+)"', source))
    assert "REDIS_URL" in names
    assert names - set(re.findall(r"\w+", (ROOT / page).read_text())) == set()


@pytest.mark.parametrize(
    ("fails_on", "remedy"), [("version_info", "Python 3.11 or later"), ("ensurepip", "python3-venv")]
)
def test_make_says_what_is_wrong_with_python(tmp_path, fails_on, remedy):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\ncase "$*" in *{fails_on}*) exit 1;; esac\n')
    python.chmod(0o755)
    command = ["make", "run", f"PYTHON={python}", "VENV=.venv"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and remedy in done.stderr.splitlines()[0]


def make(folder, target, **env):
    """Runs make with none of this machine's settings for pip, proxies or Memorybase."""
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, folder)
    env = {"PATH": os.environ["PATH"], "PIP_CONFIG_FILE": os.devnull, "PIP_RETRIES": "0", **env}
    return subprocess.run(
        ["make", target, "PYTHON=false"], cwd=folder, env=env, capture_output=True, text=True
    )


def environment(folder, python):
    """A .venv whose python is this shell script."""
    (folder / ".venv/bin").mkdir(parents=True)
    for name, script in {"python": python, "pip": "", "memorybase": ""}.items():
        (folder / ".venv/bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / ".venv/bin" / name).chmod(0o755)


@pytest.mark.parametrize(
    ("targets", "dotenv", "installs"),
    [
        ("run run test run test", "#DATABASE_URL=postgresql://db/x", [".", ".[dev]"]),
        ("test run test", "", [".[dev]"]),
        (
            "run run",
            'DATABASE_URL="postgresql://db/x"\nMEMORYBASE_LLM_PROVIDER=aws_bedrock',
            [".[postgres,bedrock]"],
        ),
    ],
)
def test_make_installs_what_each_target_needs_once(tmp_path, targets, dotenv, installs):
    environment(tmp_path, 'echo "$*" >> calls')
    (tmp_path / ".env").write_text(dotenv)

    for target in targets.split():
        assert make(tmp_path, target).returncode == 0

    assert re.findall(r"pip install .* -e (\S+)", (tmp_path / "calls").read_text()) == installs


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("platform", "has no build for it"), ("index", "could not be reached"), ("proxy", "SOCKS proxy")],
)
def test_make_says_why_pip_failed(tmp_path, fault, cause):
    environment(
        tmp_path, f'exec {sys.executable} "$@" $(case "$*" in *pip*) echo --dry-run --ignore-installed; esac)'
    )
    pins = dict(re.findall(r"(\S+)==(\S+)", (ROOT / "constraints.txt").read_text()))
    for name, tag in {"six": "py3-none-any", "onnxruntime": "cp27-cp27m-win32"}.items():
        package = f"{name}-{pins[name]}"
        with zipfile.ZipFile(tmp_path / f"{package}-{tag}.whl", "w") as wheel:
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {pins[name]}"
            wheel.writestr(f"{package}.dist-info/METADATA", metadata)
            wheel.writestr(f"{package}.dist-info/WHEEL", "Wheel-Version: 1.0")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{deaf.getsockname()[1]}"
        env = {
            "platform": {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)},
            "index": {},
            "proxy": {"ALL_PROXY": f"socks5://{nowhere}"},
        }[fault]

        done = make(tmp_path, "run", PIP_INDEX_URL=f"https://{nowhere}/", **env)

    assert done.returncode and cause in done.stderr
    assert ("Check the connection" in done.stderr) == (fault == "index")


@pytest.mark.parametrize(
    "source",
    [
        "def test_it(): pytest.skip('no browser')",
        "@pytest.mark.skipif(True, reason='no browser')\ndef test_it(): pass",
        "pytest.skip('no browser', allow_module_level=True)",
    ],
)
def test_a_skip_fails_only_in_ci(tmp_path, source):
    (tmp_path / "test_it.py").write_text(f"import pytest\n{source}\n")

    def run(ci):
        env = {**os.environ, "CI": ci, "PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-m", "pytest", "-p", "tests.support.no_skips"]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert "1 skipped" in run("").stdout
    in_ci = run("true")
    assert in_ci.returncode and "No test may skip" in in_ci.stdout and "no browser" in in_ci.stdout


def repeats_a_plain_group_possessively(text):
    """A group that opens in another string counts as plain."""
    opened = []
    for token in re.finditer(r"(\\.|\[\^?(?:\\.|[^\]\\])+\]|\(\?>|[()])((?:[*+?]|\{[\d,]+\})\+)?", text):
        atom, is_possessive = token.groups()
        if atom[0] == "(":
            opened.append(atom)
        is_plain = (not opened or opened.pop() == "(") if atom == ")" else re.fullmatch(r"\\\d", atom)
        if is_plain and is_possessive:
            return True
    return False


def test_every_group_that_repeats_possessively_is_atomic():
    """Before Python 3.11.5, `(?:ab)*+` can end in the wrong place or raise SystemError. `(?>ab)*+` cannot."""
    samples = ["(?:ab)*+", "(a[)]){2,}+", r"(.)\1++", "(?>a(b))*+", r"[ab]++\)?+"]
    assert list(map(repeats_a_plain_group_possessively, samples)) == [True, True, True, False, False]

    def strings(node):
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "x" for part in node.values)
        elif isinstance(node, ast.Constant):
            yield str(node.value)
        else:
            for child in ast.iter_child_nodes(node):
                yield from strings(child)

    files = [file for name in ("memorybase", "strategies", "metrics") for file in (ROOT / name).rglob("*.py")]
    texts = [text for file in files for text in strings(ast.parse(file.read_bytes()))]
    assert len(texts) > 1000 and list(filter(repeats_a_plain_group_possessively, texts)) == []
