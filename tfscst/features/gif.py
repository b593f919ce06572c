"""A GIF's transparency, handled by TensorFlow ops so that it can be exported."""

import tensorflow as tf

from tfscst.features.raw_bytes import number_at, part

_HEADER, _EXTENSION, _CONTROL = 13, 0x21, 0xF9


def gif_on_white(gif: tf.Tensor) -> tf.Tensor:
    """Makes the first frame's transparent colour white. TensorFlow would make it black."""

    def byte(at: tf.Tensor | int) -> tf.Tensor:
        return tf.cast(number_at(gif, at, 1), tf.int32)

    def replaced(text: tf.Tensor, at: tf.Tensor, new: bytes) -> tf.Tensor:
        return tf.strings.join([part(text, 0, at), new, part(text, at + len(new), -1)])

    def skip_extension(at: tf.Tensor, control: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        (end,) = tf.while_loop(lambda it: byte(it) > 0, lambda it: (it + byte(it) + 1,), (at + 2,))
        return end + 1, tf.where(byte(at + 1) == _CONTROL, at, control)

    colours = tf.where(byte(10) >= 128, tf.bitwise.left_shift(2, byte(10) % 8), 0)
    start = (_HEADER + 3 * colours, tf.constant(0))
    frame, control = tf.while_loop(lambda at, _: byte(at) == _EXTENSION, skip_extension, start)
    has_own_colours = byte(frame + 9) >= 128
    table = tf.where(has_own_colours, frame + 10, _HEADER)
    colours = tf.where(has_own_colours, tf.bitwise.left_shift(2, byte(frame + 9) % 8), colours)
    is_transparent = (control > 0) & (byte(control + 3) % 2 == 1) & (byte(control + 6) < colours)
    white = replaced(replaced(gif, table + 3 * byte(control + 6), b"\xff" * 3), control + 3, b"\0")
    return tf.where(is_transparent, white, gif)
