"""Photos' captions as records in COCO's results format, with n-best lists and figures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfscst.data.photos import result_ids
from tfscst.inference.caption_writer import Caption
from tfscst.inference.trained import TrainedModel
from tfscst.support.files import check_writable


def predictions(
    model: TrainedModel, names: Mapping[Path, str], beam: int, top: int | None, figures: Path | None
) -> list[dict[str, Any]]:
    """`names` holds each photo's path, and a name that no other has."""
    ids = dict(zip(names, result_ids(list(names.values())), strict=True))
    if figures:
        from tfscst.inference.attention_figure import draw_attention  # matplotlib loads slowly

        check_writable(figures / "figure.png", "--attention")
    records = []
    for photo, captions, looks in model.caption_files(list(names), beam, top or 1, bool(figures)):
        record = {"image_id": ids[photo], **_described(model, captions[0]), "image": str(photo)}
        if top:
            record["top"] = [_described(model, it) for it in captions]
        if figures and looks is not None:
            # A name may be a whole path, and must not lead out of the folder.
            parts = [
                it.replace("..", "__") for it in Path(names[photo]).parts if it != photo.anchor
            ]
            record["attention"] = path = f"{figures.joinpath(*parts)}.png"
            draw_attention(photo, captions[0].text, looks, Path(path))
        records.append(record)
    return records


def _described(model: TrainedModel, caption: Caption) -> dict[str, Any]:
    return {
        "caption": caption.text,
        "text": model.texts.for_people(caption.ids).numpy().decode(),
        "log_probability": caption.log_probability,
        "mean_log_probability": caption.mean_log_probability,
    }
