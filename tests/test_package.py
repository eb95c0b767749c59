import ast
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest
from support import ROOT

import arena

PLUGIN_DIRECTORIES = {"agents", "detectors", "humanizers", "scenarios"}


def list_imports(directory):
    """Every module imported under a directory, by its name in the checkout."""
    for path in (ROOT / directory).rglob("*.py"):
        package = path.relative_to(ROOT).parts[:-1]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = list(package[: len(package) - node.level + 1]) if node.level else []
                for alias in node.names:
                    yield ".".join(filter(None, [*base, node.module, alias.name]))


def test_the_core_imports_no_plug_in_and_no_plug_in_directory_imports_another():
    for directory in ["arena", *PLUGIN_DIRECTORIES]:
        reached = {name.removeprefix("arena.").split(".")[0] for name in list_imports(directory)}
        assert reached & PLUGIN_DIRECTORIES <= {directory}


def test_help_loads_no_heavy_library():
    code = "import sys, arena.ui.cli.app; print({'numpy', 'pandas', 'pydantic', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Arena built as a wheel and installed into a directory, and a function that plays it with no torch."""
    source, site = tmp_path_factory.mktemp("build") / "source", tmp_path_factory.mktemp("site")
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    shutil.copytree(
        ROOT, source, ignore=lambda at, names: {*ignored(at, names), *["runs"] * (at == str(ROOT))}
    )
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    subprocess.run([*pip, "--target", site, source], check=True)
    shutil.rmtree(source)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"arena", "bin"}
    (site / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    environment = {"PYTHONPATH": os.pathsep.join([str(site), sysconfig.get_path("purelib")])}

    def play_installed(directory, *arguments):
        # -S skips the .pth files, and with them the editable install.
        command = [sys.executable, "-S", "-m", "arena", "play", "--rounds", "1"]
        process = subprocess.run(
            [*command, *arguments],
            cwd=directory,
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )
        return process.stdout + process.stderr

    return site, play_installed


@pytest.mark.parametrize("arguments", [["--set", "split.groups=800"], ["prompt-race"]])
def test_an_installed_copy_plays_outside_the_checkout_without_torch(installed, tmp_path, arguments):
    output = installed[1](tmp_path, *arguments, "--out", "run")
    assert (tmp_path / "run/outcomes.csv").exists(), output
    assert list(arena.load_run(tmp_path / "run").outcomes.status) == ["baseline", "contested"] * 4


def test_a_strategy_cannot_read_the_starter_corpus_of_an_installed_copy(installed, sandbox, tmp_path):
    site, play_installed = installed
    assert list(site.glob("arena/scenarios/starter/*.jsonl"))
    (tmp_path / "search.py").write_text(
        "import os\n"
        "found = [n for _, _, names in os.walk('/') for n in names if n.endswith(('.jsonl', '-1.txt'))]\n"
        "def rewrite(text, llm):\n"
        "    raise RuntimeError(f'found {len(found)} files')\n"
    )
    output = play_installed(
        tmp_path,
        "--detector",
        "supervised",
        "--evader",
        "fixed",
        "--set",
        "evader.humanizer=search.py",
        "--set",
        "split.groups=800",
    )
    assert "found 0 files" in output


def test_the_checkout_has_the_plug_in_packages_and_no_others_without_an_editable_install():
    code = (
        "import arena.scenarios.starter, importlib.util; assert not importlib.util.find_spec('arena.tests')"
    )
    environment = {"PYTHONPATH": sysconfig.get_path("purelib")}
    subprocess.run([sys.executable, "-S", "-c", code], cwd=ROOT, env=environment, check=True)
