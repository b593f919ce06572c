"""Captions files with an export, through the loader that TF Serving's resembles.

It needs only TensorFlow, 2.15 or later: python serve_without_tfscst.py EXPORT FILE...
"""

import json
import sys
from pathlib import Path

sys.modules["tfscst"] = None  # importing it now fails

import tensorflow as tf  # noqa: E402

if __name__ == "__main__":
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        model = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1])
        signature, answers = model.signature_def["serving_default"], []
        for start in range(2, len(sys.argv), 16):
            photos = [Path(it).read_bytes() for it in sys.argv[start : start + 16]]
            texts, scores = session.run(
                [signature.outputs[it].name for it in ("text", "log_probability")],
                {signature.inputs["image_bytes"].name: photos},
            )
            answers += [
                [it.decode(), float(score)] for it, score in zip(texts, scores, strict=True)
            ]
    print(json.dumps(answers))
