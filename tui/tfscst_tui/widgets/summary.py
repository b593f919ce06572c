"""The selected run at a glance, beside or below the list."""

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text
from textual.widgets import Static

from tfscst_tui.model.runs import Run
from tfscst_tui.widgets import text

_SCORES = {"CIDEr": "CIDEr", "Bleu_4": "BLEU-4", "ROUGE_L": "ROUGE-L"}
_LINES_ABOVE_THE_LOG = 10


class Summary(Static):
    """Shows a run's state and best scores, and the end of its log if there is room."""

    _drawn_key: object = None

    def show(self, run: Run) -> None:
        if (key := (run, self.size, self.app.theme)) == self._drawn_key:
            return
        self._drawn_key, self.border_title = key, text.plain(run.name)
        facts = [f"on {run.host}"] * bool(run.host) + ["demo: generated scenes"] * run.is_demo
        heading = Text("  ").join([text.state(self.app, run), text.plain(", ".join(facts), "dim")])
        activity = text.activity(self.app, run)
        if (room := self.size.height - len(run.stages) - _LINES_ABOVE_THE_LOG) <= 0:
            best = [
                f"{stage.name} {text.score(stage.scores['CIDEr'])}"
                for stage in run.stages
                if "CIDEr" in stage.scores
            ]
            scores = text.plain(f"Best CIDEr: {', '.join(best)}" if best else "")
            self.update(text.lines(filter(None, [heading, activity, scores])))
            return
        log = text.lines(text.plain(line, "dim") for line in run.log()[-room:])
        log.no_wrap, log.overflow = True, "ellipsis"
        self.update(Group(heading, activity, _stage_table(run) if run.stages else "", log))


def _stage_table(run: Run) -> Table:
    table = Table("Stage", box=box.SIMPLE_HEAD, pad_edge=False)
    for label in ("Best epoch", "Loss", *_SCORES.values()):
        table.add_column(label, justify="right")
    for stage in run.stages:
        loss = f"{stage.scores['loss']:.3f}" if "loss" in stage.scores else ""
        scores = (text.score(stage.scores.get(key)) for key in _SCORES)
        table.add_row(text.plain(stage.name), f"{stage.best_epoch}/{stage.epochs}", loss, *scores)
    return table
