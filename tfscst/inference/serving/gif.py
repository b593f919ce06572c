"""Prepares a GIF for TensorFlow's decoder, with ops that an export can hold."""

import tensorflow as tf

from tfscst.data.pixels.photo_files import MOST_PIXELS
from tfscst.inference.serving.raw_bytes import bytes_at, number_at

_HEADER_BYTES, _FRAME_HEADER_BYTES = 13, 10
# An extension block starts with the first of these bytes. A graphic control one has both.
_EXTENSION, _CONTROL = 0x21, 0xF9


def first_frame_on_white(gif: tf.Tensor) -> tf.Tensor:
    """Returns a GIF of only the first frame, whose transparent colour is made opaque white.

    TensorFlow's decoder would unpack every frame, and make that colour black. A frame of over
    `MOST_PIXELS` gives no bytes, which it refuses.
    """
    numbers = tf.io.decode_raw(tf.strings.join([gif, b"\0"]), tf.uint8)
    last = tf.size(numbers) - 1

    def byte(offset: tf.Tensor | int) -> tf.Tensor:
        return tf.cast(tf.gather(numbers, tf.minimum(offset, last)), tf.int32)

    def after_sub_blocks(first: tf.Tensor) -> tf.Tensor:
        """Skips pieces that each start with their length in one byte, up to an empty one."""
        (end,) = tf.while_loop(
            lambda sub_block: byte(sub_block) > 0,
            lambda sub_block: (sub_block + byte(sub_block) + 1,),
            (first,),
        )
        return end + 1

    def overwritten(content: tf.Tensor, offset: tf.Tensor, new: bytes) -> tf.Tensor:
        before, after = bytes_at(content, 0, offset), bytes_at(content, offset + len(new), -1)
        return tf.strings.join([before, new, after])

    def skip_extension(offset: tf.Tensor, control: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the offsets of the next block, and of the latest graphic control extension."""
        return after_sub_blocks(offset + 2), tf.where(byte(offset + 1) == _CONTROL, offset, control)

    # In a byte of flags, the top bit says that a colour table follows, and the low three its size.
    colour_count = tf.where(byte(10) >= 128, tf.bitwise.left_shift(2, byte(10) % 8), 0)
    frame, control = tf.while_loop(
        lambda offset, _: byte(offset) == _EXTENSION,
        skip_extension,
        (_HEADER_BYTES + 3 * colour_count, tf.constant(0)),
    )
    frame_flags = byte(frame + 9)
    has_own_table = frame_flags >= 128
    table = tf.where(has_own_table, frame + _FRAME_HEADER_BYTES, _HEADER_BYTES)
    colour_count = tf.where(has_own_table, tf.bitwise.left_shift(2, frame_flags % 8), colour_count)
    control_flags, transparent_colour = byte(control + 3), byte(control + 6)
    is_transparent = (control > 0) & (control_flags % 2 == 1) & (transparent_colour < colour_count)
    whitened = overwritten(gif, table + 3 * transparent_colour, b"\xff" * 3)
    opaque = tf.where(is_transparent, overwritten(whitened, control + 3, b"\0"), gif)

    # The frame's pixels follow its table, and one byte that gives their code size.
    pixels = frame + _FRAME_HEADER_BYTES + tf.where(has_own_table, 3 * colour_count, 0) + 1
    first_frame = tf.strings.join([bytes_at(opaque, 0, after_sub_blocks(pixels)), b";"])
    width, height = (number_at(gif, frame + offset, 2, big_endian=False) for offset in (5, 7))
    return tf.where(width * height <= MOST_PIXELS, first_frame, b"")
