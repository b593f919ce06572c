"""The commands that the app runs on a trained run, with their main options."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tfscst_tui.model.fields import BEAM, SEARCH_FIELDS, Field, Values, as_options, stage_field
from tfscst_tui.model.run import Run


class Job(NamedTuple):
    """A `tfscst` command on a run, and the fields of its options."""

    title: str
    command: str
    run: Run
    fields: Sequence[Field]

    def arguments(self, values: Values) -> list[str]:
        options = {name: value for name, value in values.items() if name != "photos"}
        photos = ["--", values["photos"]] if values.get("photos") else []
        return [self.command, self.run.argument, *as_options(options), *photos]


_SCORED_PHOTOS = (
    Field("split", "Split", value="val", choices=[(s, s) for s in ("val", "test", "train", "all")]),
    Field("data", "Dataset", "Empty: the run's own", is_path=True),
    Field("images", "Photos", "Their folder, if it is not found", is_path=True),
    Field("group_by", "Group by", "A column, whose values are also scored apart"),
)


def _evaluate(run: Run) -> Job:
    rows = Field("per_image", "Rows to", "A .csv or .jsonl file, with a row a photo", is_path=True)
    fields = [stage_field(run), BEAM, *_SCORED_PHOTOS, rows]
    return Job(f"Evaluate {run.name}", "evaluate", run, fields)


def _report(run: Run) -> Job:
    page = Field("report", "Page", "An .html file", f"reports/{_flat_name(run)}.html", is_path=True)
    fields = [page, stage_field(run), BEAM, *_SCORED_PHOTOS]
    return Job(f"Report on {run.name}", "evaluate", run, fields)


def _review(run: Run) -> Job:
    fields = [
        Field("photos", "Photos", "A folder, whose captions you correct", is_path=True),
        Field("data", "Or a dataset", "Correct its own captions instead", is_path=True),
        Field("output", "Save to", "A .csv file", review_file(run), is_path=True),
        Field("port", "Port", "Empty: any that is free"),
        stage_field(run),
    ]
    return Job(f"Review with {run.name}", "review", run, fields)


def review_file(run: Run) -> str:
    """Returns the file in which a review of the run's captions is saved by default."""
    return f"reviews/{_flat_name(run)}.csv"


def _pack(run: Run) -> Job:
    folder = Field("to", "To", "A new folder", f"packed/{_flat_name(run)}", is_path=True)
    return Job(f"Pack {run.name}", "pack", run, [folder, stage_field(run)])


def _export(run: Run) -> Job:
    folder = Field("to", "To", "Empty: under saved_models", is_path=True)
    top = Field("top", "List the best", "Captions in the n_best signature. Empty: 5")
    return Job(f"Export {run.name}", "export", run, [folder, stage_field(run), *SEARCH_FIELDS, top])


def _flat_name(run: Run) -> str:
    return run.name.replace("/", "-")


JOBS: dict[str, Callable[[Run], Job]] = {
    "evaluate": _evaluate,
    "report": _report,
    "review": _review,
    "pack": _pack,
    "export": _export,
}
