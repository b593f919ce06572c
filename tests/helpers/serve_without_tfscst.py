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
            photos = [Path(path).read_bytes() for path in sys.argv[start : start + 16]]
            texts, scores = session.run(
                [signature.outputs[output].name for output in ("text", "log_probability")],
                {signature.inputs["image_bytes"].name: photos},
            )
            answers += [
                [text.decode(), float(score)] for text, score in zip(texts, scores, strict=True)
            ]
    print(json.dumps(answers))
