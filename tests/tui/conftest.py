from pathlib import Path

import pytest
from textual.widgets import Input

from tfscst_tui import app
from tfscst_tui.model.processes import live_trainer, stop_trainer
from tfscst_tui.model.watching import RunsFolder


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr(Input.cursor_blink, "_default", False)
    monkeypatch.setattr(app, "_POLL_SECONDS", 0.3)
    yield
    for run in RunsFolder(Path(tmp_path, "runs")).read():
        if run.state == "queued":
            stop_trainer(run.folder)
        elif trainer := live_trainer(run.folder):
            trainer.kill()
