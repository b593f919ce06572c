"""The fields for each stage's usual settings, in the form for new runs."""

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.widgets import Input, Label

from tfscst.config.settings import Config
from tfscst_tui.model.run import baseline_of
from tfscst_tui.widgets import text

_USUAL = {"epochs": "Epochs", "batch_size": "Batch size", "learning_rate": "Learning rate"}


class _StageRow(Horizontal):
    def __init__(self, stage: str) -> None:
        super().__init__(classes="field")
        self.label = Label(text.plain(stage))
        self.baseline = Label(classes="baseline")
        self.inputs = {key: Input(name=f"stages.{stage}.{key}", compact=True) for key in _USUAL}

    def compose(self) -> ComposeResult:
        yield from (self.label, *self.inputs.values(), self.baseline)


class StageFields(Vertical):
    """A row of fields for each stage, which show the config's values while they are empty."""

    def __init__(self) -> None:
        super().__init__()
        self._rows: dict[str, _StageRow] = {}
        """The rows of stages that have left the order are hidden, and keep what was typed."""

    @property
    def values(self) -> dict[str, str]:
        """The typed values, by dotted key."""
        fields = (
            each for row in self._rows.values() if row.display for each in row.inputs.values()
        )
        return {str(field.name): field.value.strip() for field in fields}

    def compose(self) -> ComposeResult:
        yield Horizontal(Label(), *map(Label, _USUAL.values()), Label("Baseline"), classes="field")

    async def show(self, config: Config) -> None:
        new = {name: _StageRow(name) for name in config.order if name not in self._rows}
        self._rows |= new
        await self.mount_all(new.values())
        for name, row in self._rows.items():
            row.display = name in config.order
        for name in reversed(config.order):
            row = self._rows[name]
            self.move_child(row, after=0)
            row.baseline.update(text.plain(baseline_of(config.stages[name]) or ""))
            for key, field in row.inputs.items():
                field.placeholder = f"{getattr(config.stages[name], key):g}"
