"""SmolVLM and SigLIP against transformers. `make conformance` builds that environment."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tfscst import CaptionEstimator
from tfscst.config.decoders import PretrainedSettings
from tfscst.config.settings import EncoderSettings
from tfscst.features.backbones import load_backbone
from tfscst.features.encoder import Encoder
from tfscst.features.preprocessing import load_photo
from tfscst.features.siglip_text import TextEncoder
from tfscst.models.smolvlm.base_model import PretrainedModel
from tfscst.models.smolvlm.encoder import SMOLVLM_ADAPTERS
from tfscst.runs.model_refs import ModelRef
from tfscst.runs.summary import at_unit_length
from tfscst.support.hub import local_folder

PYTHON = os.environ.get("TFSCST_TRANSFORMERS_PYTHON")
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
