"""Parquet, as the Hugging Face Hub serves it. It is streamed, because it may hold the photos."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tfscst.data.readers.base import COLUMN_OPTIONS, AnnotationFile, Contents, Fit
from tfscst.data.readers.rows import read_table
from tfscst.data.readers.tables import Columns, Rows, Table, fit_of_names
from tfscst.support.errors import InputError

_MOST_ROWS_A_BATCH = 256
_MOST_BYTES_A_BATCH = 2**26
_BUFFER_BYTES = 2**20  # without a buffer, a whole row group is read at once
_MOST_ROWS = 20 * 10**6
_LONGEST_TEXT = 5 * 10**6
# Parquet stores a repeated value once, so a small file can hold any amount. One may unpack to
# `_FREE_BYTES` plus `_MOST_GROWTH` times its size.
_FREE_BYTES = 250 * 10**6
_MOST_GROWTH = 100
_BYTES_A_ROW = 200  # what Python needs even for an empty one


def open_parquet(file: AnnotationFile) -> Contents:
    def rows(columns: Columns | None) -> Rows:
        wanted = [names[index] for index in columns.used] if columns else names
        with _opened(file.path) as parquet:
            batches = _batches(parquet, wanted)
            if file.rules.is_strict:
                batches = _within_limits(batches, parquet, file.path)
            records = (record for batch in batches for record in batch.to_pylist())
            for number, record in enumerate(records, start=1):
                yield f"{file.name}, row {number}", list(map(record.get, names))

    with _opened(file.path) as parquet:
        names = parquet.schema_arrow.names
        has_photos = any("binary" in str(kind) for kind in parquet.schema_arrow.types)
    fit = Fit.SURE if has_photos else max(Fit.PERHAPS, fit_of_names(names, file.settings))
    return Contents("Parquet", fit, partial(read_table, file, Table(names, rows)), COLUMN_OPTIONS)


def _batches(parquet: Any, names: list[str]) -> Iterator[Any]:
    """Yields batches that stay small even if every row shares its row group's largest value."""
    for index in range(parquet.num_row_groups):
        size = _MOST_BYTES_A_BATCH // max(1, _largest_column(parquet.metadata.row_group(index)))
        size = min(max(1, size), _MOST_ROWS_A_BATCH)
        yield from parquet.iter_batches(size, [index], names, use_threads=False)


def _within_limits(batches: Iterator[Any], parquet: Any, path: Path) -> Iterator[Any]:
    """Yields the batches, or raises `InputError` before they make the contents too large."""
    metadata = parquet.metadata
    if metadata.num_rows > _MOST_ROWS:
        raise InputError(
            f"{path} has {metadata.num_rows:,} rows; the limit is {_MOST_ROWS:,}. Remove the empty "
            "ones, or save it in shards."
        )
    too_large = InputError(
        f"{path} unpacks to over the limit of {_MOST_GROWTH} times its size. Remove the empty or "
        "repeated rows, and any huge values."
    )
    room = _FREE_BYTES + _MOST_GROWTH * path.stat().st_size - _BYTES_A_ROW * metadata.num_rows
    for index in range(parquet.num_row_groups):
        if _largest_column(metadata.row_group(index)) > room:
            raise too_large
        _check_shared_texts(parquet, index, path)
    for batch in batches:
        room -= batch.get_total_buffer_size()
        if room < 0:
            raise too_large
        yield batch


def _check_shared_texts(parquet: Any, group_index: int, path: Path) -> None:
    """Refuses a huge text in a row group's dictionary, of which even one row may hold copies."""
    import pyarrow  # slow to import

    group = parquet.metadata.row_group(group_index)
    for index in range(group.num_columns):
        chunk = group.column(index)
        is_text = parquet.schema[index].logical_type.type == "STRING"
        if is_text and chunk.has_dictionary_page and chunk.total_uncompressed_size > _LONGEST_TEXT:
            name = chunk.path_in_schema
            with _opened(path, metadata=parquet.metadata, read_dictionary=[name]) as encoded:
                values = next(encoded.iter_batches(1, [group_index], [name])).column(0)
            while pyarrow.types.is_nested(values.type):
                values = values.field(0) if pyarrow.types.is_struct(values.type) else values.values
            is_shared = pyarrow.types.is_dictionary(values.type)
            texts = values.dictionary.to_pylist() if is_shared else []
            if any(len(text) > _LONGEST_TEXT for text in texts):
                problem = f"a text in {name!r} is over the limit of 5 MB"
                raise InputError(f"{path}: {problem}. Shorten it.")


def _largest_column(group: Any) -> int:
    """Returns the most bytes that one column of a row group has, once it is decompressed."""
    columns = map(group.column, range(group.num_columns))
    return max((column.total_uncompressed_size for column in columns), default=0)


@contextmanager
def _opened(path: Path, **options: Any) -> Iterator[Any]:
    import pyarrow.parquet  # slow to import

    options |= {"buffer_size": _BUFFER_BYTES, "pre_buffer": False}
    try:
        with path.open("rb") as stream, pyarrow.parquet.ParquetFile(stream, **options) as file:
            yield file
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"{path}: cannot be read as Parquet ({str(error).strip()[:100]}). Download it again; "
            "in a Git clone, `git lfs pull` fetches it."
        ) from None
