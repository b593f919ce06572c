"""Finds a dataset's annotation files, and reads them into examples.

`search` chooses among the files of a folder. `parts` opens each file with its format's reader:
`delimited`, `json_files`, `parquet`, `workbook` or `sidecar`. Every reader returns `Contents`,
whose records `base` collects into examples. A format with named columns or keys makes a table
(`tables`), in which `columns` chooses the columns and `rows` reads them.
"""
