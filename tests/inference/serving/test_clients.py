"""The serving manual's clients: against the protos and REST format, and a real server if any."""

import base64
import io
import json
import re
import shutil
import socket
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import photo_kinds
import pytest
import tensorflow as tf
from PIL import Image
from tensorflow_serving.apis import predict_pb2
from written_profiles import BLACK_INK, DISPLAY_P3, LINEAR_GREY, SRGB

from tfscst.config.settings import EncoderSettings
from tfscst.features.encoder import Encoder
from tfscst.features.preprocessing import load_photo
from tfscst.inference.serving.checking import LoadedExport
from tfscst.inference.serving.request_photos import pixels_of_file

FOLDER = Path(__file__).parents[3] / "saved_models"
PHOTO = photo_kinds.encoded(photo_kinds.picture(), "JPEG", icc_profile=DISPLAY_P3)


def read_clients():
    names = {}
    for source in re.findall(r"```python\n(.*?)```", (FOLDER / "README.md").read_text(), re.DOTALL):
        exec(source, names)
    return names


@pytest.fixture
def clients():
    return read_clients()


@pytest.fixture(scope="module")
def answer(exported):
    with closing(LoadedExport(exported)) as model:
        return model.call("serving_default", {"image_bytes": [read_clients()["in_srgb"](PHOTO)]})


def test_the_rest_client_speaks_the_row_format(clients, answer):
    row = {
        key: array[0].decode() if array.dtype == object else array[0].item()
        for key, array in answer.items()
    }
    clients["urlopen"] = MagicMock(return_value=io.StringIO(json.dumps({"predictions": [row]})))
    assert clients["caption_by_rest"](PHOTO) == row["text"]
    url, body = clients["urlopen"].call_args.args
    assert url == "http://localhost:8501/v1/models/birds:predict"
    (instance,) = json.loads(body)["instances"]
    assert base64.b64decode(instance["image_bytes"]["b64"]) == clients["in_srgb"](PHOTO) != PHOTO


def test_the_grpc_client_fills_and_reads_the_protos(clients, answer):
    clients["grpc"] = MagicMock()
    predict = clients["grpc"].insecure_channel().__enter__().unary_unary()
    outputs = {name: tf.make_tensor_proto(array) for name, array in answer.items()}
    predict.return_value = predict_pb2.PredictResponse(outputs=outputs)
    assert clients["caption_by_grpc"](PHOTO) == answer["text"][0].decode()
    (request,) = predict.call_args.args
    assert request.model_spec.name == "birds"
    assert tf.make_ndarray(request.inputs["image_bytes"]).tolist() == [clients["in_srgb"](PHOTO)]


@pytest.mark.parametrize(
    ("name", "profile"),
    [
        ("turned.jpg", DISPLAY_P3),
        ("turned.png", DISPLAY_P3),
        ("faded.png", DISPLAY_P3),
        ("palette.png", DISPLAY_P3),
        ("grey_faded.png", LINEAR_GREY),
        ("cmyk.jpg", BLACK_INK),
        ("plain.jpg", SRGB),
        ("plain.jpg", DISPLAY_P3[:300]),
    ],
    ids=range(8),
)
def test_what_a_client_sends_gives_the_pixels_of_training(clients, name, profile):
    image = Image.open(io.BytesIO(photo_kinds.readable()[name]))
    photo = photo_kinds.encoded(image, image.format, icc_profile=profile, exif=image.getexif())
    encoder = Encoder(EncoderSettings(preset="builtin:random", image_size=32))
    served = pixels_of_file(tf.constant(clients["in_srgb"](photo)), encoder)
    np.testing.assert_allclose(served, load_photo(photo, 32), atol=0.01)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.slow
@pytest.mark.skipif(
    not shutil.which("tensorflow_model_server"), reason="tensorflow_model_server is not on the PATH"
)
def test_tf_serving_answers_both_clients(clients, exported, answer):
    ports = {"grpc": free_port(), "rest": free_port()}
    command = [
        "tensorflow_model_server",
        f"--port={ports['grpc']}",
        f"--rest_api_port={ports['rest']}",
        "--model_name=birds",
        f"--model_base_path={exported.parent}",
        "--enable_batching",
        "--rest_api_timeout_in_ms=600000",
        f"--batching_parameters_file={FOLDER / 'batching.config'}",
    ]
    with subprocess.Popen(command) as server:
        try:
            for _ in range(600):  # it opens its ports once the model is warm
                with suppress(OSError), socket.create_connection(("127.0.0.1", ports["rest"])):
                    break
                assert server.poll() is None
                time.sleep(0.1)
            for kind, port in ports.items():
                client, address = clients[f"caption_by_{kind}"], f"127.0.0.1:{port}"
                assert client(PHOTO, server=address) == answer["text"][0].decode()
                with pytest.raises(ValueError, match="cannot read"):
                    client(b"", server=address)
        finally:
            server.kill()
