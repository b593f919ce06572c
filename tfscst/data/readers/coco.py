"""COCO captions JSON: `images[]`, and `annotations[]` that refer to them by id."""

from pathlib import Path

from tfscst.data.examples import Example
from tfscst.data.readers.base import AnnotationFile, Reader
from tfscst.support.errors import InputError


class CocoReader(Reader):
    layout = "COCO captions JSON"

    def recognizes(self, file: AnnotationFile) -> bool:
        return "images" in file.json and "annotations" in file.json

    def read(self, file: AnnotationFile) -> list[Example]:
        by_id: dict[str, Example] = {}
        for where, image in file.records("images"):
            image_id = file.value(image, "id", int | str, where)
            if str(image_id) in by_id:
                raise InputError(f"{where}: the id {image_id} is repeated. Give each its own.")
            # References for scoring often name no files.
            name = file.value({"file_name": str(image_id), **image}, "file_name", str, where)
            by_id[str(image_id)] = Example(image_id, Path(name), where)
        for where, annotation in file.records("annotations"):
            image_id = file.value(annotation, "image_id", int | str, where)
            caption = file.value(annotation, "caption", str, where)
            if example := by_id.get(str(image_id)):
                file.add_caption(example, caption, where)
            else:
                file.skip(where, f"no image has the id {image_id}")
        return list(by_id.values())
