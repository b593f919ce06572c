"""Parquet, as the Hugging Face Hub serves it. It is streamed, because it may hold the photos."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfscst.data.readers.base import COLUMN_OPTIONS, AnnotationFile, Contents, Fit
from tfscst.data.readers.columns import Columns, fit_of_names
from tfscst.data.readers.tables import Row, Table, table_records
from tfscst.support.errors import InputError

_ROWS_A_BATCH = 16
_BUFFER_BYTES = 2**20  # without a buffer, a whole row group is read at once


def open_parquet(file: AnnotationFile) -> Contents:
    def rows(columns: Columns | None) -> Iterator[Row]:
        wanted = [names[index] for index in columns.used] if columns else names
        with _opened(file.path) as parquet:
            batches = parquet.iter_batches(_ROWS_A_BATCH, columns=wanted, use_threads=False)
            records = (record for batch in batches for record in batch.to_pylist())
            for number, record in enumerate(records, start=1):
                yield f"{file.name}, row {number}", list(map(record.get, names))

    with _opened(file.path) as parquet:
        names = parquet.schema_arrow.names
        has_photos = any("binary" in str(kind) for kind in parquet.schema_arrow.types)
    fit = Fit.SURE if has_photos else max(Fit.PERHAPS, fit_of_names(names, file.settings))
    return Contents("Parquet", fit, table_records(file, Table(names, rows)), COLUMN_OPTIONS)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import pyarrow.parquet  # slow to import

    try:
        with (
            path.open("rb") as stream,
            pyarrow.parquet.ParquetFile(
                stream, buffer_size=_BUFFER_BYTES, pre_buffer=False
            ) as file,
        ):
            yield file
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"{path}: cannot be read as Parquet ({str(error).strip()[:100]}). Download it again; "
            "in a Git clone, `git lfs pull` fetches it."
        ) from None
