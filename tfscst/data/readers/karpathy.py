"""Karpathy JSON: `images[]`, each with its split and its `sentences[]`."""

from typing import Any

from tfscst.data.examples import Example
from tfscst.data.readers.base import AnnotationFile, Fit, Reader


class KarpathyReader(Reader):
    layout = "Karpathy JSON"
    options = ("group_by",)

    def fit(self, file: AnnotationFile) -> Fit:
        images = file.json.get("images") if isinstance(file.json, dict) else None
        has_sentences = isinstance(images, list) and any(
            isinstance(image, dict) and "sentences" in image for image in images
        )
        return Fit.SURE if has_sentences else Fit.NO

    def read(self, file: AnnotationFile) -> list[Example]:
        return [self._example(file, image, where) for where, image in file.records("images")]

    def _example(self, file: AnnotationFile, image: Any, where: str) -> Example:
        name = file.value(image, "filename", str, where)
        groups = file.groups(image, where)
        image = {"filepath": "", "split": "", "cocoid": name, **image}
        folder = file.value(image, "filepath", str | None, where)
        example = file.example(
            file.image_id(image, "cocoid", where),
            f"{folder}/{name}" if folder else name,
            where,
            file.value(image, "split", str | None, where) or "",
        )
        example.groups = groups
        for sentence in file.value(image, "sentences", list, where):
            caption = sentence.get("raw") if isinstance(sentence, dict) else sentence
            if caption is None:
                caption = " ".join(map(str, file.value(sentence, "tokens", list, where)))
            elif not isinstance(caption, str):
                caption = file.value(sentence, "raw", str, where)
            file.add_caption(example, caption, where)
        return example
