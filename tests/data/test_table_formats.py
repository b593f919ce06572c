"""Delimited text, workbooks and Parquet at their edges and limits."""

import json
import re
import zipfile

import pyarrow
import pyarrow.parquet
import pytest
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from written_layouts import edit_sheet, workbook

from tfscst import InputError
from tfscst.config.settings import DataSettings
from tfscst.data.datasets import load_references
from tfscst.data.readers import parquet
from tfscst.data.readers import workbook as workbook_reader
from tfscst.support import files

HEADER = ("image", "caption")


def captions(path, text=None, **settings):
    if text is not None:
        path.write_text(text, "utf-8")
    examples = load_references(path, DataSettings(**settings))
    return [caption for example in examples for caption in example.captions]


@pytest.mark.parametrize(
    ("rows", "caption"),
    [
        ('a.jpg,"A canoe.",check this one', "A canoe."),
        ('a.jpg,"A canoe, red", check this one', "A canoe, red"),
        ('a.jpg,"A canoe", check this one\nb.jpg,"A dog"\n', "A canoe"),
        ('a.jpg,"A ""red""\ncanoe","a note",7', 'A "red"\ncanoe'),
    ],
)
def test_a_cell_after_a_closed_quote_is_listed_and_left_out(tmp_path, messages, rows, caption):
    assert captions(tmp_path / "a.csv", f"image,caption\n{rows}")[0] == caption
    assert "line 2: the cells after its quoted caption" in messages[0]


def test_a_quoted_word_starts_a_caption_in_a_file_without_quoting(tmp_path):
    text = 'image,caption\na.jpg,"Stop", says the sign\nb.jpg,A dog, running\n'
    assert captions(tmp_path / "a.csv", text) == ['"Stop", says the sign', "A dog, running"]


@pytest.mark.parametrize("header", ["Image Src,Description\n", ""])
def test_a_semicolon_in_captions_after_urls_is_no_delimiter(tmp_path, header):
    rows = "".join(f"https://example.org/{n}.jpg?v=1,A kettle; it is worn\n" for n in range(2))
    assert captions(tmp_path / "a.csv", header + rows) == ["A kettle; it is worn"] * 2


def test_rules_1_read_delimited_text_as_before(tmp_path):
    path = tmp_path / "a.csv"
    assert captions(path, 'image,caption\na.jpg,"A dog",note', rules=1) == ['"A dog",note']
    assert captions(path, "https://example.org/a.jpg?v=1,A dog; it runs", rules=1) == ["it runs"]


def test_a_table_may_be_as_wide_as_excels(tmp_path):
    def table(width):
        return "".join(row + "," * (width - 2) + "\n" for row in ("image,caption", "a.jpg,A dog"))

    path = tmp_path / "a.csv"
    assert captions(path, table(2**14)) == captions(path, table(2**14 + 1), rules=1) == ["A dog"]
    with pytest.raises(InputError, match="limit of 16,384 columns"):
        captions(path)


def test_a_line_has_a_limit_which_is_higher_in_json(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MEGABYTE", 100)
    path, long = tmp_path / "a.txt", "A dog" + " x" * 400
    assert len(captions(path, "a.jpg#0 A dog\r" * 100)) == 100
    assert len(captions(path, json.dumps({f"{n}.jpg": "A dog" for n in range(99)}))) == 99
    assert captions(path, f"a.jpg#0 A dog\na.jpg#1 {long}", rules=1) == ["A dog", long]
    with pytest.raises(InputError, match="a line is longer than the limit of 5 MB"):
        captions(path)
    many = {f"{n}.jpg": "A dog" for n in range(3000)}
    for value in (many, {"a.jpg": long}, [[]] * 300, [{"a": 1}] * 300):
        with pytest.raises(InputError, match="or 500 MB for JSON records"):
            captions(path, json.dumps(value))


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, change(content))


def test_a_strict_workbook_is_read(tmp_path):
    def as_strict(xml):
        usual = r"http://schemas.openxmlformats.org/(spreadsheetml|officeDocument|drawingml)/2006/"
        xml = xml.replace("<workbook ", '<workbook conformance="strict" ')
        return re.sub(usual, r"http://purl.oclc.org/ooxml/\1/", xml)

    rewrite(path := workbook(tmp_path / "a.xlsx", Data=[HEADER, ("a.jpg", "A dog")]), as_strict)
    assert captions(path) == ["A dog"]


@pytest.mark.parametrize(
    ("written", "caption", "in_rules_1"),
    [
        ("A dog_x000B_runs", "A dog\vruns", "A dog_x000B_runs"),
        ("A dog_x000D_\nruns", "A dog\nruns", "A dog\nruns"),
        ("A _xD83D__xDC15_", "A 🐕", "A _xD83D__xDC15_"),
    ],
)
def test_excels_escapes_are_decoded(tmp_path, written, caption, in_rules_1):
    path = workbook(tmp_path / "a.xlsx", Data=[HEADER, ("a.jpg", written)])
    assert (captions(path), captions(path, rules=1)) == ([caption], [in_rules_1])


def test_text_that_excel_has_escaped_twice_is_decoded_once(tmp_path):
    """Excel keeps text among the shared strings, where openpyxl decodes underscores itself."""
    path = workbook(tmp_path / "a.xlsx", Data=[HEADER, ("a.jpg", 0)])
    listed = f'<Override PartName="/xl/strings.xml" ContentType="{SHARED_STRINGS}"/></Types>'
    rewrite(path, lambda xml: xml.replace('t="n"', 't="s"').replace("</Types>", listed))
    with zipfile.ZipFile(path, "a") as archive:
        strings = f'<sst xmlns="{SHEET_MAIN_NS}"><si><t>A _x005F_x000B_ sign</t></si></sst>'
        archive.writestr("xl/strings.xml", strings)
    assert captions(path) == captions(path, rules=1) == ["A _x000B_ sign"]


@pytest.mark.parametrize("written", ["t_x0012_y0034.jpg", "t_x005F_x0012_y0034.jpg"])
def test_a_photos_name_may_look_like_an_escape(tmp_path, written):
    (example,) = load_references(workbook(tmp_path / "a.xlsx", Data=[HEADER, (written, "A dog")]))
    assert example.photo.name == "t_x0012_y0034.jpg"


@pytest.mark.parametrize("block_bytes", [100, 2**20])
def test_formatted_empty_cells_and_rows_never_reach_openpyxl(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(workbook_reader, "_BLOCK_BYTES", block_bytes)
    path = workbook(tmp_path / "a.xlsx", Data=[HEADER, ("a.jpg", "A dog")])
    edit_sheet(path, b"</row>", b'<c r="C1" s="0"/><c r="XFD1" s="0"></c>' * 50 + b"</row>")
    edit_sheet(path, b"</sheetData>", b'<row r="9"><c r="XFD9" s="0"/></row></sheetData>')
    assert captions(path) == ["A dog"]
    with zipfile.ZipFile(workbook_reader.plain_copy(path, True)) as copy:
        left = copy.read("xl/worksheets/sheet1.xml").count(b"XFD")
    assert left == 0 if block_bytes > 100 else left < 50  # a block's last cell stays


def test_an_empty_cell_still_places_the_next_if_that_has_no_address(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Data=[("image", "n", "m", "caption"), ("a.jpg", "A dog")])
    edit_sheet(path, b'<c r="B2"', b'<c r="B2" s="0"/><c s="0"/><c')
    assert captions(path) == ["A dog"]


def write_parquet(path, **columns):
    pyarrow.parquet.write_table(pyarrow.table(columns), path, compression="zstd")
    return path


@pytest.mark.parametrize("wrap", [str, lambda text: [text, text], lambda text: [{"raw": text}]])
def test_a_huge_text_that_parquet_rows_share_is_refused(tmp_path, monkeypatch, wrap):
    monkeypatch.setattr(parquet, "_LONGEST_TEXT", 1000)
    path = tmp_path / "a.parquet"
    many = [wrap(f"Dog {n} runs") for n in range(500)]
    assert "Dog 499 runs" in captions(write_parquet(path, image=["a.jpg"] * 500, caption=many))
    write_parquet(path, image=["a.jpg"] * 3, caption=[wrap("A dog"), *[wrap("A dog " * 200)] * 2])
    with pytest.raises(InputError, match=r"a text in 'caption.*over the limit"):
        captions(path)


@pytest.mark.parametrize(
    ("rows", "caption"), [(10**5, None), (1000, "A dog " * 500)], ids=["empty", "same"]
)
def test_parquet_may_not_unpack_without_bound(tmp_path, monkeypatch, rows, caption):
    monkeypatch.setattr(parquet, "_FREE_BYTES", 10**6)
    cells = pyarrow.array([caption] * rows, "string")
    path = write_parquet(tmp_path / "a.parquet", image=["a.jpg"] * rows, caption=cells)
    with pytest.raises(InputError, match="over the limit of 100 times its size"):
        captions(path)
    if caption:
        assert len(captions(path, rules=1)) == rows


def test_parquet_has_a_limit_on_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_MOST_ROWS", 2)
    with pytest.raises(InputError, match="has 3 rows; the limit is 2"):
        captions(write_parquet(tmp_path / "a.parquet", image=["a.jpg"] * 3, caption=["A"] * 3))
