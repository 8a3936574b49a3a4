"""What holds for every command: start-up, errors, and text that stays text."""

import json
import subprocess
import sys

import pytest

from rotaq.cli import app
from rotaq.cli.errors import reported_errors
from rotaq.imports import load_class
from rotaq.report import Table, print_tables


def test_help_lists_every_command_and_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "rotaq", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert len(app.commands) == 11
    for name in app.commands:
        assert f"\n  {name} " in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert not imported & {"numpy", "rich", "torch", "matplotlib"}


@pytest.mark.parametrize("terminal", [False, True])
def test_tables_show_markup_and_escapes_as_text(capsys, monkeypatch, terminal):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    table = Table("[red]title", {"id": "", "score": ".2f"})
    table.add("[/bold]:smile:\x1b[2J\n", float("inf"))
    print_tables([table])
    shown = capsys.readouterr().out
    assert "[red]title" in shown
    assert r"[/bold]:smile:\x1b[2J\n" in shown
    print_tables([table], as_json=True)
    rows = json.loads(capsys.readouterr().out)[0]["rows"]
    assert rows == [{"id": "[/bold]:smile:\x1b[2J\n", "score": None}]


def test_an_error_is_one_line_unless_a_traceback_is_asked_for(capsys, monkeypatch):
    with pytest.raises(SystemExit, match="1"), reported_errors():
        raise ValueError("bad \x1b[2J name")
    assert capsys.readouterr().err == "error: bad \\x1b[2J name\n"
    monkeypatch.setenv("ROTAQ_TRACEBACK", "1")
    with pytest.raises(KeyError), reported_errors():
        raise KeyError


def test_classes_load_by_name():
    assert load_class("rotaq.report:Table") is Table
    with pytest.raises(ValueError, match="module:Class"):
        load_class("rotaq.report")
    with pytest.raises(ImportError, match=r"cannot load rotaq\.report:Chair"):
        load_class("rotaq.report:Chair")
