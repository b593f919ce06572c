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
    _drawn: object = None

    def show(self, run: Run) -> None:
        if (key := (run, self.size, self.app.theme)) == self._drawn:
            return
        self._drawn, self.border_title = key, text.plain(run.name)
        facts = [f"on {run.host}"] * bool(run.host) + ["demo: generated scenes"] * run.is_demo
        heading = Text("  ").join([text.state(self.app, run), text.plain(", ".join(facts), "dim")])
        activity = text.activity(self.app, run)
        if (room := self.size.height - len(run.stages) - _LINES_ABOVE_THE_LOG) <= 0:
            best = [
                f"{it.name} {text.score(it.scores['CIDEr'])}"
                for it in run.stages
                if "CIDEr" in it.scores
            ]
            scores = text.plain(f"Best CIDEr: {', '.join(best)}" if best else "")
            self.update(text.lines(filter(None, [heading, activity, scores])))
            return
        log = text.lines(text.plain(it, "dim") for it in run.log()[-room:])
        log.no_wrap, log.overflow = True, "ellipsis"
        self.update(Group(heading, activity, _stages(run) if run.stages else "", log))


def _stages(run: Run) -> Table:
    table = Table("Stage", box=box.SIMPLE_HEAD, pad_edge=False)
    for label in ("Best epoch", "Loss", *_SCORES.values()):
        table.add_column(label, justify="right")
    for it in run.stages:
        loss = f"{it.scores['loss']:.3f}" if "loss" in it.scores else ""
        scores = (text.score(it.scores.get(key)) for key in _SCORES)
        table.add_row(text.plain(it.name), f"{it.best_epoch}/{it.epochs}", loss, *scores)
    return table
