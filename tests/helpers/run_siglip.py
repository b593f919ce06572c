"""Encodes photos with transformers' SigLIP, in an environment of its own, and saves the results.

Arguments: a model's folder, the file to write, and the photos.
"""

import sys

import numpy as np
import torch
from PIL import Image
from transformers import SiglipImageProcessorPil, SiglipVisionModel

torch.set_num_threads(1)  # run_transformers.py says why

folder, output, *photos = sys.argv[1:]
processor = SiglipImageProcessorPil.from_pretrained(folder)
pixels = processor(images=list(map(Image.open, photos)), return_tensors="pt")["pixel_values"]
with torch.no_grad():
    encoded = SiglipVisionModel.from_pretrained(folder).eval()(pixels)
np.savez(
    output,
    levels=(pixels.permute(0, 2, 3, 1).numpy() + 1) * 127.5,
    pooled=encoded.pooler_output.numpy(),
    patches=encoded.last_hidden_state.numpy(),
)
