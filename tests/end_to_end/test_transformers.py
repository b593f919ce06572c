"""SmolVLM and SigLIP against transformers. `make conformance` builds that environment."""

import os
import re
import subprocess
import textwrap
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tfscst import CaptionEstimator
from tfscst.config.decoders import PretrainedSettings
from tfscst.config.loading import load_config
from tfscst.config.settings import EncoderSettings
from tfscst.features.backbones import load_backbone
from tfscst.features.encoder import Encoder
from tfscst.features.preprocessing import load_photo
from tfscst.features.siglip_text import TextEncoder
from tfscst.models.model import open_encoder
from tfscst.models.registry import open_family
from tfscst.models.smolvlm.base_model import PretrainedModel
from tfscst.models.smolvlm.encoder import SMOLVLM_ADAPTERS
from tfscst.models.smolvlm.llama import LlamaSizes
from tfscst.runs.arrays import write_arrays
from tfscst.runs.contents import RunMetadata
from tfscst.runs.folder import RunFolder
from tfscst.runs.model_refs import ModelRef
from tfscst.runs.state import StageResult
from tfscst.runs.summary import at_unit_length
from tfscst.support.hub import local_folder
from tfscst.text.tokenizer import NO_STYLE

PYTHON = os.environ.get("TFSCST_TRANSFORMERS_PYTHON")
PYTHON = PYTHON and Path(PYTHON).absolute()  # since a test changes the working folder
SCRIPT = Path(__file__).parents[1] / "helpers/run_transformers.py"
pytestmark = [
    pytest.mark.conformance,
    pytest.mark.skipif(
        not PYTHON, reason="TFSCST_TRANSFORMERS_PYTHON is unset: `make conformance`"
    ),
]


def without_profiles(photos, folder):
    """Saves the photos' pixels without their colour profiles, which transformers ignores."""
    for photo in photos:
        Image.open(photo).save(folder / f"{photo.stem}.png", icc_profile=None)
    return [folder / f"{photo.stem}.png" for photo in photos]


def test_pixels_image_vectors_logits_and_captions_of_real_photos(real_data, tmp_path):
    """TFSCST_PRESET and TFSCST_PHOTOS check another model of the family, or more photos."""
    settings = PretrainedSettings(
        preset=os.environ.get("TFSCST_PRESET", PretrainedSettings().preset)
    )
    photos = sorted(real_data.glob("full-size/*.jpg"))[: int(os.environ.get("TFSCST_PHOTOS", "1"))]
    photos = without_profiles(photos, tmp_path)
    base, output = PretrainedModel.open(settings.preset), tmp_path / "answers.npz"
    arguments = base.folder, settings.prompt, settings.max_length, output, *photos
    subprocess.run([PYTHON, SCRIPT, *map(str, arguments)], check=True)
    theirs = np.load(output)
    estimator = CaptionEstimator.load(settings.preset, precision="float32")

    written = [result["text"] for result in estimator.predict(photos)]
    assert written == [theirs[f"caption_{index}"] for index in range(len(photos))]

    model = estimator._loader.load([ModelRef.untrained(settings.preset).in_precision("float32")])
    (encoder,), (decoder,) = model.sources, model.decoders
    adapter, _ = load_backbone(encoder.settings, SMOLVLM_ADAPTERS)
    image_token = theirs["prompt"][len(decoder.before_image)]
    prompt = *decoder.before_image, *[image_token] * encoder.num_regions, *decoder.after_image
    assert [*prompt, decoder.special_tokens.bos] == theirs["prompt"].tolist()
    for index, photo in enumerate(photos):
        pixels, ids = theirs[f"pixels_{index}"], theirs[f"ids_{index}"]
        levels = np.abs(load_photo(photo, len(pixels), encoder.resize) - (pixels + 1) * 127.5)
        assert levels.mean() < 0.01
        mean, regions = adapter.features(pixels[None])
        vectors = np.reshape(regions, (1, encoder.num_regions, -1))
        np.testing.assert_allclose(vectors[0], theirs[f"vectors_{index}"], atol=1e-3)
        logits = decoder({"mean": mean, "regions": vectors, "targets": ids[None, None]})
        np.testing.assert_allclose(logits[0, 0], theirs[f"logits_{index}"], atol=1e-3)


def test_siglips_pixels_patches_embeddings_and_match(real_data, tmp_path):
    preset, output = "hf://google/siglip2-base-patch16-224", tmp_path / "answers.npz"
    encoder = Encoder(EncoderSettings(preset=preset, grid=14, precision="float32"))
    photos = without_profiles(sorted(real_data.glob("full-size/*.jpg"))[:2], tmp_path)
    captions = ["a girl climbs the stairs", "两只狗在路上玩", "a dog and " * 30 + "a cat"]
    arguments = local_folder(preset), output, "|".join(captions), *photos
    subprocess.run([PYTHON, SCRIPT.with_name("run_siglip.py"), *map(str, arguments)], check=True)
    theirs = np.load(output)
    for photo, levels in zip(photos, theirs["levels"], strict=True):
        assert np.abs(load_photo(photo, 224, encoder.resize) - levels).mean() < 0.01
    mean, regions = encoder.encode_pixels(theirs["levels"])
    for found, name in ((mean, "pooled"), (regions, "patches")):
        np.testing.assert_allclose(found, theirs[name], rtol=2e-3, atol=2e-3)  # they are float16

    text = TextEncoder.open(preset, "float32")
    assert list(map(text.token_ids, captions)) == theirs["ids"].tolist()
    embedded = text.embed(captions)
    np.testing.assert_allclose(embedded, theirs["texts"], atol=1e-3)
    cosines = at_unit_length(mean.numpy()) @ at_unit_length(embedded).T
    np.testing.assert_allclose(cosines, theirs["cosines"], atol=1e-3)


def test_the_cards_example_of_peft_writes_a_packs_captions(real_data, tmp_path, monkeypatch):
    """The run is made up: its adapters are random, and just strong enough to change the caption."""
    monkeypatch.chdir(tmp_path)
    config = load_config("pretrained", {"data.path": "none", "decoder.max_length": 12}).pinned()
    family = open_family(config)
    encoder = open_encoder(open_family(config.updated("encoder", precision="float32")))
    metadata = RunMetadata(
        demo=False,
        dataset={},
        encoder_weights=encoder.weights_digest,
        feature_size=encoder.size,
        regions=encoder.num_regions,
        photo_suffixes={".jpg": 1},
        base_model=family.base_digest,
    )
    run = RunFolder("run")
    run.initialize(metadata, config, [], {}, NO_STYLE, [])
    run.write_results({"xe": StageResult(monitor="CIDEr", best_epoch=1, best_scores={"CIDEr": 1})})
    sizes = LlamaSizes(**family.base.architecture.text_config.for_decoder())
    rng = np.random.default_rng(0)
    weights = {}
    for name, (_, inputs, outputs) in sizes.projections(encoder.size).items():
        for half, shape in {"a": (inputs, 8), "b": (8, outputs)}.items():
            weights[f"llama.{name}.lora_{half}"] = rng.normal(0, 0.08, (sizes.layers, *shape))
    write_arrays(
        run.weights_file("xe"), {name: each.astype("f4") for name, each in weights.items()}
    )
    packed = CaptionEstimator.load("run").pack("PACKED_FOLDER", with_base=True)

    Image.open(min(real_data.glob("full-size/*.jpg"))).save("photo.jpg", icc_profile=None)
    _, example = re.findall(r"```python\n(.*?)```", (packed / "README.md").read_text(), re.DOTALL)
    # The example runs as it is, and then without the adapter.
    last_lines = textwrap.indent("\n".join(example.splitlines()[-2:]), "    ")
    script = f"import torch; torch.set_num_threads(1)\n{example}with model.disable_adapter():\n"
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    printed = subprocess.check_output([PYTHON, "-c", script + last_lines], env=offline, text=True)
    adapted, published = printed.splitlines()
    (ours,) = CaptionEstimator.load(packed, precision="float32").predict("photo.jpg", beam=1)
    assert ours["caption"] == adapted != published
