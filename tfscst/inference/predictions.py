"""Photos' captions as records in COCO's results format, with n-best lists and figures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfscst.config.decoding import DecodingSettings
from tfscst.data.photos import result_ids
from tfscst.inference.caption_writer import Caption
from tfscst.inference.trained import TrainedModel
from tfscst.runs.outputs import check_harmless, check_writable


def predictions(
    model: TrainedModel,
    names: Mapping[Path, str],
    settings: DecodingSettings,
    lists_top: bool,
    figures: Path | None,
) -> list[dict[str, Any]]:
    """Returns a record for each readable photo, as `CaptionEstimator.predict` describes them.

    Args:
        names: for each photo's path, a name that no other photo has.
        lists_top: whether each record lists all of its captions under `top`.
        figures: a folder to draw the attention in.
    """
    ids = dict(zip(names, result_ids(list(names.values())), strict=True))
    if figures:
        # Imported here, because matplotlib loads slowly.
        from tfscst.inference.attention_figure import attention_by_word, draw_attention

        figure_paths = {photo: _figure_path(figures, names[photo]) for photo in names}
        check_writable(next(iter(figure_paths.values())), "--attention")
        check_harmless(figure_paths.values(), "--attention", names)
    records = []
    for photo, captions, attention in model.caption_files(list(names), settings, bool(figures)):
        record = {"image_id": ids[photo], **_described(model, captions[0]), "image": str(photo)}
        if lists_top:
            record["top"] = [_described(model, caption) for caption in captions]
        if figures and attention is not None:
            record["attention"] = str(figure_paths[photo])
            words = attention_by_word(model.tokenizer, captions[0], attention)
            draw_attention(photo, captions[0].text, words, figure_paths[photo])
        records.append(record)
    return records


def _figure_path(folder: Path, name: str) -> Path:
    # A name may be a whole path, and must not lead out of the folder.
    parts = [part.replace("..", "__") for part in Path(name).parts if part != Path(name).anchor]
    return Path(f"{folder.joinpath(*parts)}.png")


def _described(model: TrainedModel, caption: Caption) -> dict[str, Any]:
    return {
        "caption": caption.text,
        "text": model.graph_text.for_people(caption.ids).numpy().decode(),
        "log_probability": caption.log_probability,
        "mean_log_probability": caption.mean_log_probability,
    }
