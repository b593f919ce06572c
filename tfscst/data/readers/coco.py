"""COCO captions JSON: `images[]`, and `annotations[]` that refer to them by id."""

from tfscst.data.examples import Example
from tfscst.data.readers.base import AnnotationFile, Fit, Reader, as_text
from tfscst.support.errors import InputError

_VIZWIZ_FLAGS = ("is_rejected", "is_precanned")


class CocoReader(Reader):
    layout = "COCO captions JSON"
    options = ("group_by",)

    def fit(self, file: AnnotationFile) -> Fit:
        if not (isinstance(file.json, dict) and {"images", "annotations"} <= file.json.keys()):
            return Fit.NO
        annotations = file.json["annotations"]
        first = annotations[0] if annotations and isinstance(annotations, list) else None
        return Fit.SURE if isinstance(first, dict) and "caption" in first else Fit.PERHAPS

    def read(self, file: AnnotationFile) -> list[Example]:
        by_id: dict[str, Example] = {}
        for where, image in file.records("images"):
            image_id = file.image_id(image, "id", where)
            if str(image_id) in by_id:
                raise InputError(f"{where}: the id {image_id} is repeated. Give each its own.")
            # References for scoring often name no files.
            default_name = {"file_name": image.get("coco_url") or str(image_id)}
            name = file.value(default_name | image, "file_name", str, where)
            example = file.example(image_id, name, where, as_text(image.get("split")))
            example.groups = file.groups(image, where)
            by_id[str(image_id)] = example
        for where, annotation in file.records("annotations"):
            image_id = file.image_id(annotation, "image_id", where)
            caption = file.value(annotation, "caption", str | None, where)
            if flags := [flag for flag in _VIZWIZ_FLAGS if annotation.get(flag)]:
                file.skip(where, f"the caption is marked {flags[0]}")
            elif str(image_id) in by_id:
                file.add_caption(by_id[str(image_id)], caption, where)
            else:
                file.skip(where, f"no image has the id {image_id}")
        return list(by_id.values())
