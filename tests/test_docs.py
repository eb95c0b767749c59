"""The manual's examples, run as a reader would run them."""

import os
import re
import runpy
import shlex
import subprocess
import sys

import pandas as pd
import pytest
from support import ROOT, load_scenario, run_cli

import arena
from arena.core.players.plugin_ref import KINDS, get_entry_points
from arena.toolkit.editing import EDITS

PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("scenarios/*/README.md")),
]


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def save_example_files(page, directory):
    text = (ROOT / "docs" / page).read_text()
    for name, content in re.findall(r"Save this as `(.+?)`.*?```\w+\n(.*?)```", text, re.S):
        (directory / name).write_text(content)


def test_the_plug_in_page_works_from_files_and_as_a_package(tmp_path):
    project, site, other_directory = (tmp_path / name for name in ("project", "site", "other_directory"))
    project.mkdir(), other_directory.mkdir()
    save_example_files("plugins.md", project)
    assert len((project / "long_words.py").read_text().splitlines()) < 10
    assert len((project / "plain_talk.py").read_text().splitlines()) < 15

    directory, game_count = project, 0
    for program, *arguments in map(shlex.split, "".join(find_code_blocks("plugins.md", "sh")).splitlines()):
        if program == "pip":
            offline = ["--no-index", "--no-build-isolation", "--quiet", "--target", site]
            subprocess.run([sys.executable, "-m", "pip", *arguments, *offline], cwd=project, check=True)
            directory = other_directory
            continue
        process = run_cli(*arguments, cwd=directory, env=os.environ | {"PYTHONPATH": str(site)})
        assert process.returncode == 0, process.stdout + process.stderr
        game_count += arguments[0] == "play"
    assert len(list(tmp_path.glob("*/runs/*/results.csv"))) == game_count == 2


@pytest.mark.parametrize("page", ["plugins.md", "cli.md"])
def test_the_python_examples_play(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [example] = [block for block in find_code_blocks(page, "python") if "arena.play(" in block]
    exec(example, {})
    assert list(tmp_path.glob("runs/*/results.csv"))


def test_the_scenario_example_is_valid(tmp_path):
    (tmp_path / "game.toml").write_text(find_code_blocks("cli.md", "toml")[0])
    assert list(load_scenario(tmp_path / "game.toml", {}).detectors) == ["supervised", "pu-ai"]


def test_every_link_has_a_target():
    for page in PAGES:
        for target, _, anchor in (
            link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", page.read_text())
        ):
            text = (page.parent / target if target else page).read_text()
            headings = [
                re.sub(r"[^\w -]", "", h).replace(" ", "-").lower()
                for h in re.findall("^#+ (.*)", text, re.M)
            ]
            assert not anchor or anchor in headings, (page.name, target, anchor)


def test_every_built_in_is_in_the_manual():
    page = "".join(page.read_text() for page in PAGES)
    assert [
        name for name in [*EDITS, *(n for k in KINDS for n in get_entry_points(k))] if f"`{name}`" not in page
    ] == []


def test_the_tutorial_runs_in_a_shell(tmp_path):
    """With one of the audit's cases, two seeds, and a part of each corpus."""
    save_example_files("tutorial.md", tmp_path)
    cases = '{"homoglyphs": {"name": "fixed", "humanizer": "homoglyph"}}'
    audit = f'sweep.audit={{"baselines": [], "columns": [], "curves": {{}}, "cases": {cases}}}'
    script = f"""
        set -e
        arena() {{
            case $1 in
                play) set -- "${{@/#5/2}}" --set scale=0.4 --set sentences=false --set resamples=0 ;;
                audit) set -- "$@" --set scale=0.4 --set {shlex.quote(audit)} ;;
            esac
            {shlex.quote(sys.executable)} -m arena "$@"
        }}
    """ + "".join(find_code_blocks("tutorial.md", "sh"))
    process = subprocess.run(
        ["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert list(arena.load_run(tmp_path / "runs/turn").trials.trial) == [0, 1]
    assert "self" in (tmp_path / "comparison.tex").read_text().lower()
    before, after = (
        pd.read_csv(tmp_path / f"runs/{name}/audit.csv").set_index("case").value["homoglyphs"]
        for name in ("before", "after")
    )
    assert before < 0.3 and after > 0.7


def test_the_generated_reference_is_up_to_date():
    written = runpy.run_path(str(ROOT / "docs/write_api.py"))["render_reference"]()
    for page, text in written.items():
        assert (ROOT / "docs" / page).read_text() == text, "Run `make docs`."
