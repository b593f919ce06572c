"""Handles a GIF's transparency with TensorFlow ops, so that exports can too."""

import tensorflow as tf

from tfscst.features.raw_bytes import bytes_at, number_at

_HEADER_BYTES = 13
# An extension block starts with the first of these bytes. A graphic control one has both.
_EXTENSION, _CONTROL = 0x21, 0xF9


def gif_on_white(gif: tf.Tensor) -> tf.Tensor:
    """Returns a GIF's bytes with the first frame's transparent colour made opaque white.

    TensorFlow's decoder would make that colour black.
    """

    def byte(offset: tf.Tensor | int) -> tf.Tensor:
        return tf.cast(number_at(gif, offset, 1), tf.int32)

    def overwritten(content: tf.Tensor, offset: tf.Tensor, new: bytes) -> tf.Tensor:
        before, after = bytes_at(content, 0, offset), bytes_at(content, offset + len(new), -1)
        return tf.strings.join([before, new, after])

    def skip_extension(offset: tf.Tensor, control: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the offsets of the next block, and of the latest graphic control extension."""
        (end,) = tf.while_loop(
            lambda sub_block: byte(sub_block) > 0,
            lambda sub_block: (sub_block + byte(sub_block) + 1,),
            (offset + 2,),
        )
        return end + 1, tf.where(byte(offset + 1) == _CONTROL, offset, control)

    # In a byte of flags, the top bit says that a colour table follows, and the low three its size.
    colour_count = tf.where(byte(10) >= 128, tf.bitwise.left_shift(2, byte(10) % 8), 0)
    frame, control = tf.while_loop(
        lambda offset, _: byte(offset) == _EXTENSION,
        skip_extension,
        (_HEADER_BYTES + 3 * colour_count, tf.constant(0)),
    )
    frame_flags = byte(frame + 9)
    has_own_table = frame_flags >= 128
    table = tf.where(has_own_table, frame + 10, _HEADER_BYTES)
    colour_count = tf.where(has_own_table, tf.bitwise.left_shift(2, frame_flags % 8), colour_count)
    control_flags, transparent_colour = byte(control + 3), byte(control + 6)
    is_transparent = (control > 0) & (control_flags % 2 == 1) & (transparent_colour < colour_count)
    whitened = overwritten(gif, table + 3 * transparent_colour, b"\xff" * 3)
    return tf.where(is_transparent, overwritten(whitened, control + 3, b"\0"), gif)
