"""Karpathy JSON: `images[]`, each with its split and its `sentences[]`."""

from pathlib import Path
from typing import Any

from tfscst.data.examples import Example
from tfscst.data.readers.base import AnnotationFile, Reader, standard_split


class KarpathyReader(Reader):
    layout = "Karpathy JSON"

    def recognizes(self, file: AnnotationFile) -> bool:
        images = file.json.get("images")
        return isinstance(images, list) and any(
            isinstance(image, dict) and "sentences" in image for image in images
        )

    def read(self, file: AnnotationFile) -> list[Example]:
        return [self._example(file, image, where) for where, image in file.records("images")]

    def _example(self, file: AnnotationFile, image: Any, where: str) -> Example:
        name = file.value(image, "filename", str, where)
        image = {"filepath": "", "split": "", "cocoid": name, **image}
        split = file.value(image, "split", str, where)
        example = Example(
            id=file.value(image, "cocoid", int | str, where),
            photo=Path(file.value(image, "filepath", str, where), name),
            where=where,
            split=standard_split(split) or split or None,
        )
        for sentence in file.value(image, "sentences", list, where):
            if isinstance(sentence, dict) and "raw" not in sentence:
                caption = " ".join(map(str, file.value(sentence, "tokens", list, where)))
            else:
                caption = file.value(sentence, "raw", str, where)
            file.add_caption(example, caption, where)
        return example
