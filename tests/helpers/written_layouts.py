"""One small dataset, written in every layout and in the ways that people vary them."""

import base64
import csv
import io
import json
import unicodedata
import zipfile

import numpy as np
import openpyxl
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


def split_lists(root):
    for split, word in zip(SPLITS, ("train", "dev", "test"), strict=True):
        names = (name for name in DATASET if DATASET[name][0] == split)
        lines(root / f"Flickr_8k.{word}Images.txt", names)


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
    "Windows-1252": table(encoding="cp1252"),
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
    ".npy": ready_features(lambda folder, name, array: np.save(folder / name, array)),
    ".npz": ready_features(lambda folder, name, array: np.savez(folder / name, feat=array)),
    "TSV of features": ready_features(append_feature_row),
}
