"""One small dataset, written in every layout and in the ways that people vary them."""

import base64
import csv
import io
import json
import shutil
import unicodedata
import zipfile

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
from small_data import write_json, write_photo

DATASET = {
    "12.jpg": ("train", ["A dog, running, barks.", '"Stop" on a sign; it\'s red | white']),
    "café.jpg": ("train", ["Un café « noir »", "[bold]=1+1[/] ||| <b>"]),
    "c.jpg": ("val", ["A bird", "Two birds", "Three birds"]),
    "d e.jpg": ("test", ["Player #5 runs"]),
}
ROWS = [
    (name, caption, split) for name, (split, captions) in DATASET.items() for caption in captions
]
HEADER = ("image", "caption", "split")
SPLITS = ("train", "val", "test")


def photos(root, folder="Images"):
    for index, (name, (split, _)) in enumerate(DATASET.items()):
        write_photo(root / folder.format(split) / name, size=(20 + index, 16))


def lines(path, written):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in written), "utf-8")


def as_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def edit_sheet(path, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert old in parts["xl/worksheets/sheet1.xml"]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content.replace(old, new))


def parquet(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    return path


def json_lines(path, records):
    lines(path, map(json.dumps, records))


def split_lists(root, form="Flickr_8k.{}Images.txt"):
    for split, word in zip(SPLITS, ("train", "dev", "test"), strict=True):
        names = (name for name in DATASET if DATASET[name][0] == split)
        lines(root / form.format(word), names)


def listed_in(form):
    def write(root):
        table(as_csv([HEADER[:2], *PAIRS]))(root)
        split_lists(root, form)

    return write


def named_lines(form, name="descriptions.txt"):
    def write(root):
        lines(root / name, (form.format(photo, photo[:-4], caption) for photo, caption in PAIRS))
        split_lists(root)
        photos(root)

    return write


def shards(form, save, inside=None):
    """A file for each photo. `inside` makes the cell of a photo that lies in the file."""

    def write(root):
        photos(root)
        for index, (name, (split, captions)) in enumerate(DATASET.items()):
            photo = inside(root / "Images" / name) if inside else name
            path = root / form.format(split=split, n=index % 2, count=1 + (split == "train"))
            extra = {"filename": name} if inside else {}
            save(path, [{"image": photo, "caption": captions, **extra}])
        if inside:
            shutil.rmtree(root / "Images")

    return write


def by_split(shape):
    value = {split: shape([row for row in ROWS if row[2] == split]) for split in SPLITS}
    return plain_json({"version": 1, **value})


def conversations(key, speaker, words, asker, answerer, wrap=lambda text: text):
    def record(name, caption, split):
        turns = [(asker, "<image>\nWhat is this?"), (answerer, caption)]
        said = [{speaker: who, words: wrap(text)} for who, text in turns]
        return {"id": 1, "images": [name], "split": split, key: said}

    return plain_json([record(*row) for row in ROWS])


def with_captions(convert):
    records = [
        {"image": name, "caption": convert(captions), "split": split}
        for name, (split, captions) in DATASET.items()
    ]
    return plain_json(records)


def table(text=None, name="captions.csv", encoding="utf-8", newline="\n", lists=False):
    def write(root):
        (root / name).write_text(text or as_csv([HEADER, *ROWS]), encoding, newline=newline)
        photos(root)
        if lists:
            split_lists(root)

    return write


def renamed(rename):
    return table(as_csv([HEADER, *((rename(name), *rest) for name, *rest in ROWS)]))


def token_file(form, folder="."):
    def write(root):
        written = (form.format(name, n, caption) for n, (name, caption, _) in enumerate(ROWS))
        lines(root / folder / "Flickr8k.token.txt", written)
        split_lists(root / folder)
        photos(root, "Flicker8k_Dataset")

    return write


def karpathy(root):
    images = [
        {
            "filename": name,
            "filepath": "val2014" if index else "train2014",
            "cocoid": index,
            "split": "restval" if index == 1 else split,
            "sentences": [{"raw": caption, "tokens": ["x"]} for caption in captions],
        }
        for index, (name, (split, captions)) in enumerate(DATASET.items())
    ]
    write_json(root / "dataset_coco.json", {"images": images})
    photos(root, "val2014")
    (root / "train2014").mkdir()
    (root / "val2014/12.jpg").rename(root / "train2014/12.jpg")


def coco(file_name, folder, extra=()):
    def write(root):
        for split in SPLITS:
            names = [name for name in DATASET if DATASET[name][0] == split]
            images = [{"id": n, "file_name": name, "domain": "in"} for n, name in enumerate(names)]
            annotations = [
                {"image_id": (str(n), float(n))[n % 2], "caption": caption, "is_rejected": False}
                for n, name in enumerate(names)
                for caption in DATASET[name][1]
            ]
            annotations += [{"image_id": 0, "caption": "Too blurry", flag: True} for flag in extra]
            content = {"images": images, "annotations": annotations}
            write_json(root / file_name.format(split), content)
        photos(root, folder)

    return write


def flickr30k(root):
    written = [f"{name}| {n}| {caption}" for n, (name, caption, _) in enumerate(ROWS)]
    written[4] = written[4].replace("4| ", "4   ")
    lines(root / "flickr30k_images/results.csv", ["image_name| comment_number| comment", *written])
    split_lists(root / "flickr30k_images")
    photos(root, "flickr30k_images/flickr30k_images")


def imagefolder(root):
    photos(root, "{}")
    for split in SPLITS:
        records = [
            {"file_name": n, "text": captions}
            for n, (of, captions) in DATASET.items()
            if of == split
        ]
        lines(root / split / "metadata.jsonl", map(json.dumps, records))
    (root / "val").rename(root / "validation")


def flat_imagefolder(root):
    rows = [(f"{split}/{name}", caption) for name, caption, split in ROWS]
    (root / "metadata.csv").write_text(as_csv([("file_name", "text"), *rows]), "utf-8")
    photos(root, "{}")


def sidecars(texts, pictures):
    def write(root):
        for name, (split, captions) in DATASET.items():
            lines(root / texts.format(split, name[:-4]), [*captions, ""])
        lines(root / "README.txt", ["Our photos"])
        photos(root, pictures)
        (root / pictures.format("train") / "._12.jpg").touch()

    return write


def plain_json(value, name="captions.json", lists=False):
    return table(value if isinstance(value, str) else json.dumps(value), name, lists=lists)


def spreadsheet(root):
    rows = [(None, 12.0 if name == "12.jpg" else name, *rest) for name, *rest in ROWS]
    rows[4] = (None, "c.jpg", '="A "&"bird"', "val")
    data = [("Our photos",), (), (None, "Image ", "CAPTION", "Split"), *rows]
    path = workbook(root / "captions.xlsx", Data=data, Notes=[("Written", "by us")])
    formula = b'<f>"A "&amp;"bird"</f>'
    edit_sheet(path, b">" + formula + b"<v />", b' t="str">' + formula + b"<v>A bird</v>")
    (root / "~$captions.xlsx").write_bytes(b"a lock")
    photos(root)


def ready_features(save):
    def write(root):
        (root / "captions.tsv").write_text(as_csv([HEADER, *ROWS], delimiter="\t"), "utf-8")
        (root / "features").mkdir()
        for name in DATASET:
            save(root / "features", name[:-4], np.ones((10, 8), "f4"))

    return write


def append_feature_row(folder, name, regions):
    boxes, values = (
        base64.b64encode(array.tobytes()).decode() for array in (regions[:, :4], regions)
    )
    with (folder.parent / "trainval.tsv").open("a", encoding="utf-8") as file:
        print(name, 640, 480, len(regions), boxes, values, sep="\t", file=file)


def scattered(root):
    table()(root)
    for index, photo in enumerate(sorted((root / "Images").iterdir())):
        (root / f"Images/{index}").mkdir()
        photo.rename(root / f"Images/{index}" / photo.name)


def photos_by_split(root):
    (root / "captions.csv").write_text(CLEAN, "utf-8")
    photos(root, "{}")
    write_photo(root / "train/c.jpg", size=(9, 9))  # a namesake of the val photo


CLEAN = as_csv([HEADER, *ROWS])
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
PAIRS = [row[:2] for row in ROWS]
LAYOUTS = {
    "Karpathy": karpathy,
    "COCO": coco("annotations/captions_{}2017.json", "{}2017"),
    "VizWiz": coco("annotations/{}.json", "{}", ("is_rejected", "is_precanned")),
    "nocaps": coco("nocaps_{}_4500_captions.json", "images"),
    "tokens": token_file("{}#{}\t{}", "Flickr8k_text"),
    "tokens after a space": token_file("{}#zhc#{} {}"),
    "Kaggle": table(as_csv([HEADER[:2], *PAIRS]), "captions.txt", lists=True),
    "Flickr30k": flickr30k,
    "TSV": table("".join("\t".join(row) + "\n" for row in [HEADER, *ROWS]), "captions.tsv"),
    "semicolons": table("sep=;\n" + as_csv([HEADER, *ROWS], delimiter=";")),
    "all quoted": table(as_csv([HEADER, *ROWS], quoting=csv.QUOTE_ALL).replace('","', '", "')),
    "nothing quoted": table(
        "split,image,caption\n" + "".join(f"{c},{a},{b}\n" for a, b, c in ROWS)
    ),
    "no header": table("".join(f"{a},{b}\n" for a, b in PAIRS), lists=True),
    "a German header": table(as_csv([("Bild", "Beschreibung"), *PAIRS]), lists=True),
    "numbered columns": table(
        as_csv(
            [
                ("split", "file", "caption_1", "caption_2", "caption_3"),
                *((split, name, *captions) for name, (split, captions) in DATASET.items()),
            ]
        )
    ),
    "lists in cells": table(
        as_csv(
            [
                HEADER,
                *((name, repr(captions), split) for name, (split, captions) in DATASET.items()),
            ]
        )
    ),
    "BOM and CRLF": table(encoding="utf-8-sig", newline="\r\n"),
    "UTF-16 and CR": table(encoding="utf-16", newline="\r"),
    "UTF-16 without a BOM": table(encoding="utf-16-be"),
    "Windows-1252": table("Légendes écrites à la fenêtre du château\n" + CLEAN, encoding="cp1252"),
    "a title and empty rows": table("Our photos, 2024\n\n" + CLEAN.replace("\n", "\n,,\n \n")),
    "details above": table("Name,Description\nBirds,Our photos\n\n" + CLEAN),
    "another name for split": table(CLEAN.replace("split", "subset")),
    "two files joined": table(as_csv([HEADER, *ROWS[:3], HEADER, *ROWS[3:]])),
    "a padded header": table(CLEAN.replace("image,caption,split", " Image , CAPTION ,Split ")),
    "extra columns": table(
        as_csv(
            [("", "comment", *HEADER, "url"), *((1, "ok", *row, "http://a/b.jpg") for row in ROWS)]
        )
    ),
    "backslashes": renamed(lambda name: f"images\\{name}"),
    "another machine's paths": renamed(lambda name: f"C:\\Users\\me\\set\\photos\\{name}"),
    "no extension": renamed(lambda name: name[:-4].replace("12", "12.0")),
    "capitals": renamed(str.upper),
    "decomposed accents": renamed(lambda name: unicodedata.normalize("NFD", name)),
    "URLs": renamed(lambda name: f"https://example.org/a/{name.replace(' ', '%20')}?size=9"),
    "photos in many folders": scattered,
    "photos by split": photos_by_split,
    "workbook": spreadsheet,
    "imagefolder": imagefolder,
    "flat imagefolder": flat_imagefolder,
    "sidecars": sidecars("{}/{}.txt", "{}"),
    "sidecars apart": sidecars("captions/{}/{}.txt", "images/{}"),
    "JSON by name": plain_json(
        {name: captions for name, (_, captions) in DATASET.items()}, lists=True
    ),
    "JSON records": plain_json(RECORDS),
    "JSON records in an object": plain_json({"version": 1, "data": RECORDS}),
    "JSON Lines": plain_json("\n\n".join(map(json.dumps, RECORDS)), "captions.jsonl"),
    "JSON values in a row": plain_json("".join(json.dumps(row, indent=1) for row in RECORDS)),
    "splits as keys": by_split(lambda rows: [{"image": a, "text": b} for a, b, _ in rows]),
    "splits as keys of mappings": by_split(lambda rows: {a: DATASET[a][1] for a, _, _ in rows}),
    "a mapping of records": plain_json(
        {name: {"split": split, "captions": texts} for name, (split, texts) in DATASET.items()}
    ),
    "LLaVA": conversations("conversations", "from", "value", "human", "gpt"),
    "chat messages": conversations(
        "messages", "role", "content", "user", "assistant", lambda text: [{"text": text}]
    ),
    "lists of tokens": plain_json([row | {"caption": row["caption"].split()} for row in RECORDS]),
    "lists of lists of tokens": with_captions(lambda texts: [text.split() for text in texts]),
    "NumPy's lists": with_captions(lambda texts: str(np.array(texts))),
    "names and captions": named_lines("{0} {2}"),
    "ids, tabs and captions": table(
        "".join(f"{name[:-4]}\t {caption}\n" for name, caption in PAIRS), "a.tsv", lists=True
    ),
    "joined lists": listed_in("set6k{}.txt"),
    "lists in a folder": listed_in("splits/{}_ids.lst"),
    ".caption sidecars": sidecars("{}/{}.caption", "{}"),
    "shards": shards("our_{split}_set-{n:05}-of-{count:05}.jsonl", json_lines),
    "numbered parts": shards("{split}/part{n}.jsonl", json_lines),
    "Parquet by name": shards("{split}_{n}.parquet", parquet),
    "Parquet with photos": shards(
        "data/{split}-{n:05}-of-{count:05}-4c9a01e2b3d4f5a6.parquet",
        parquet,
        lambda photo: {"bytes": photo.read_bytes(), "path": f"C:\\set\\{photo.name}"},
    ),
    "Parquet with bare bytes": shards(
        "default/{split}/{n:04}.parquet", parquet, lambda photo: photo.read_bytes()
    ),
    ".npy": ready_features(lambda folder, name, array: np.save(folder / name, array)),
    ".npz": ready_features(lambda folder, name, array: np.savez(folder / name, feat=array)),
    "TSV of features": ready_features(append_feature_row),
}
