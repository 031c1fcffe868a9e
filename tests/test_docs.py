"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import re
import warnings
from pathlib import Path

import click
import pytest

import palm_dist
from palm_dist.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def text_of(page):
    return page.read_text(encoding="utf-8")


def commands(group):
    for command in group.commands.values():
        yield from commands(command) if isinstance(command, click.Group) else [command]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(text_of(page))], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {}
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        for example in EXAMPLE.findall(text_of(page)):
            exec(compile(example, page.name, "exec"), names)
    assert len(names) > 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings
            ]


def test_the_reference_has_every_name_command_and_option():
    reference = text_of(ROOT / "docs" / "reference.md")
    wanted = set(palm_dist.__all__)
    for command in commands(main):
        options = (p for p in command.params if isinstance(p, click.Option))
        wanted |= {command.name, *(max(option.opts, key=len) for option in options)}
    assert not {name for name in wanted if name not in reference}
    assert all(getattr(palm_dist, name) for name in palm_dist.__all__)
