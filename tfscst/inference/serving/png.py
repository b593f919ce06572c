"""Decodes a PNG and finds its orientation as Pillow does, with ops that an export can hold."""

import tensorflow as tf

from tfscst.data.pixels.photo_files import UPRIGHT
from tfscst.data.pixels.png_metadata import CHUNK_OVERHEAD, MOST_METADATA_BYTES, SIGNATURE
from tfscst.inference.serving.exif import exif_orientation
from tfscst.inference.serving.raw_bytes import bytes_at, number_at

_BIT_DEPTH = 24  # the offset of this byte
_XMP, _EXIF_AS_TEXT = b"XML:com.adobe.xmp\0", b"Raw profile type exif\0"
_XMP_ORIENTATION = r'\C*?tiff:Orientation(?:="|>)([0-9])\C*'  # \C is any byte
_MOST_PACKED_BYTES = 2**16  # zlib can unpack each byte to a thousand


def is_png(encoded: tf.Tensor) -> tf.Tensor:
    return bytes_at(encoded, 0, len(SIGNATURE)) == SIGNATURE


def bit_depth(png: tf.Tensor) -> tf.Tensor:
    return tf.cast(number_at(png, _BIT_DEPTH, 1), tf.int32)


def decode_png(png: tf.Tensor) -> tf.Tensor:
    """Returns a PNG's levels [height, width, bands], as RGB or RGBA."""
    levels, depth = tf.io.decode_png(png, channels=4), bit_depth(png)
    # Where the file has no transparency, TensorFlow fills in 2^depth - 1 and not 255.
    filler = tf.cast(tf.bitwise.left_shift(1, depth) - 1, tf.uint8)
    return tf.cond(
        depth < 8,
        lambda: levels[..., : tf.where(tf.reduce_max(levels[..., 3]) == filler, 3, 4)],
        lambda: levels,
    )


def png_orientation(png: tf.Tensor) -> tf.Tensor:
    """Returns the orientation in a PNG's EXIF, or else in its XMP, from 1 to 8, or else 1."""
    exif, exif_as_text, xmp = _metadata_chunks(png)
    block = tf.cond(
        exif != b"", lambda: bytes_at(exif, 4, -1), lambda: _from_hex(_text(exif_as_text))
    )
    return exif_orientation(block, default=_xmp_orientation(_text(xmp)))


def _metadata_chunks(png: tf.Tensor) -> list[tf.Tensor]:
    """Returns the name and content of the chunks of EXIF, EXIF as text, and XMP, or no bytes."""

    def visit(start: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        name = bytes_at(png, start + 4, 4)
        is_text = tf.reduce_any(name == [b"tEXt", b"zTXt", b"iTXt"])
        has_keyword = [bytes_at(png, start + 8, len(key)) == key for key in (_EXIF_AS_TEXT, _XMP)]
        is_wanted = tf.stack([name == b"eXIf", *(is_text & has for has in has_keyword)])
        end = tf.where(name == b"IEND", size, start + length_at(start) + CHUNK_OVERHEAD)
        return end, tf.where(is_wanted, start, found)

    def length_at(start: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.minimum(number_at(png, start, 4), 2**30), tf.int32)

    size = tf.strings.length(png)
    _, starts = tf.while_loop(
        lambda start, _: start < size, visit, (tf.constant(len(SIGNATURE)), tf.fill([3], size))
    )
    return [
        bytes_at(png, start + 4, 4 + tf.minimum(length_at(start), MOST_METADATA_BYTES))
        for start in tf.unstack(starts)
    ]


def _text(chunk: tf.Tensor) -> tf.Tensor:
    """Returns the text of a chunk, or the start of a long one. A damaged one gives no bytes."""
    # After its keyword, zTXt has a method. iTXt has a flag, a method, a language and a translation.
    packed_head = r"^(zTXt[^\x00]*\x00\x00|iTXt[^\x00]*\x00\x01\x00([^\x00]*\x00){2})"
    head = bytes_at(chunk, 0, _MOST_PACKED_BYTES)
    packed = tf.strings.regex_replace(head, packed_head, "")

    def unpacked() -> tf.Tensor:
        # Only tf.data's ops can go on after an error.
        texts = tf.data.Dataset.from_tensors(packed).map(
            lambda data: bytes_at(tf.io.decode_compressed(data, "ZLIB"), 0, MOST_METADATA_BYTES)
        )
        return texts.ignore_errors().reduce(b"", lambda _, text: text)

    return tf.cond((packed != head) & (packed != b""), unpacked, lambda: chunk)


def _from_hex(text: tf.Tensor) -> tf.Tensor:
    """Returns the EXIF block that ImageMagick and Exiv2 write in hex, after three lines."""
    digits = tf.strings.regex_replace(bytes_at(text, 0, 2**18), r"^(.*\n){3}|\s", "")
    codes = tf.cast(tf.io.decode_raw(tf.strings.lower(digits), tf.uint8), tf.int32)
    halves = tf.where(codes >= ord("a"), codes - ord("a") + 10, codes - ord("0")) % 16
    pairs = tf.reshape(halves[: tf.size(halves) // 2 * 2], [-1, 2])
    every_byte = tf.constant([bytes([value]) for value in range(256)])
    return tf.strings.reduce_join(tf.gather(every_byte, 16 * pairs[:, 0] + pairs[:, 1]))


def _xmp_orientation(xmp: tf.Tensor) -> tf.Tensor:
    return tf.cond(
        tf.strings.regex_full_match(xmp, _XMP_ORIENTATION),
        lambda: tf.strings.to_number(
            tf.strings.regex_replace(xmp, _XMP_ORIENTATION, r"\1"), tf.int32
        ),
        lambda: tf.constant(UPRIGHT),
    )
