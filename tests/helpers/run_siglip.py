"""Encodes photos and captions with transformers' SigLIP, in an environment of its own.

Arguments: a model's folder, the file to write, captions between bars, and the photos.
"""

import sys

import numpy as np
import torch
from PIL import Image
from transformers import AutoTokenizer, SiglipImageProcessorPil, SiglipModel

torch.set_num_threads(1)  # run_transformers.py says why

folder, output, captions, *photos = sys.argv[1:]
# tfscst resizes for every SigLIP as the first was trained, where SigLIP 2's own kernel is bilinear.
processor = SiglipImageProcessorPil.from_pretrained(folder, resample=Image.Resampling.BICUBIC)
pixels = processor(images=list(map(Image.open, photos)), return_tensors="pt")["pixel_values"]
tokenizer = AutoTokenizer.from_pretrained(folder)
options = {"padding": "max_length", "max_length": 64, "truncation": True, "return_tensors": "pt"}
ids = tokenizer(captions.split("|"), **options)["input_ids"]
with torch.no_grad():
    both = SiglipModel.from_pretrained(folder).eval()(input_ids=ids, pixel_values=pixels)
encoded = both.vision_model_output
np.savez(
    output,
    levels=(pixels.permute(0, 2, 3, 1).numpy() + 1) * 127.5,
    ids=ids.numpy(),
    texts=both.text_model_output.pooler_output.numpy(),
    cosines=(both.image_embeds @ both.text_embeds.T).numpy(),
    pooled=encoded.pooler_output.numpy(),
    patches=encoded.last_hidden_state.numpy(),
)
