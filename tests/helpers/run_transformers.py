"""Captions photos with transformers, in an environment of its own, and saves what it computed.

Arguments: a model's folder, the prompt, the most tokens, the file to write, and the photos.
"""

import sys

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

# When two threads make MKL's first call of a function such as cos, one may get a kernel that is
# wrong in the fourth digit (pytorch/pytorch#188792). That moves the logits by over 1e-3.
torch.set_num_threads(1)

folder, prompt, max_length, output, *photos = sys.argv[1:]
processor = AutoProcessor.from_pretrained(folder, do_image_splitting=False)
model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32).eval()
content = [{"type": "image"}, {"type": "text", "text": prompt}]
chat = processor.apply_chat_template(
    [{"role": "user", "content": content}], add_generation_prompt=True
)
answers = {}
model.model.connector.register_forward_hook(
    lambda _module, _inputs, vectors: answers.update({f"vectors_{index}": vectors[0].numpy()})
)
for index, photo in enumerate(photos):
    inputs = processor(text=chat, images=[Image.open(photo)], return_tensors="pt")
    written = model.generate(
        **inputs,
        max_new_tokens=int(max_length),
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    ids = written.sequences[0, inputs["input_ids"].shape[1] :]
    answers |= {
        "prompt": inputs["input_ids"][0].numpy(),
        f"pixels_{index}": inputs["pixel_values"][0, 0].permute(1, 2, 0).numpy(),
        f"ids_{index}": ids.numpy(),
        f"logits_{index}": torch.cat(written.logits).numpy(),
        f"caption_{index}": processor.decode(ids, skip_special_tokens=True).strip(),
    }
np.savez(output, **answers)
