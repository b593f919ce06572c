"""Reads a photo's EXIF orientation with TensorFlow ops, since an export has no Pillow."""

import tensorflow as tf

from tfscst.data.pixels.photo_files import UPRIGHT
from tfscst.inference.serving.raw_bytes import bytes_at

# These are JPEG markers. Every marker follows a fill byte, and EXIF data lies in an APP1 segment.
_APP1, _START_OF_SCAN, _FILL = 0xE1, 0xDA, 0xFF
_ORIENTATION_TAG = 0x0112
_ENTRY_BYTES = 12


def jpeg_orientation(encoded: tf.Tensor) -> tf.Tensor:
    """Returns a JPEG's EXIF orientation, from 1 to 8. A missing or damaged one gives 1, upright."""
    return exif_orientation(_exif_block(encoded))


def exif_orientation(block: tf.Tensor, default: tf.Tensor | int = UPRIGHT) -> tf.Tensor:
    """Returns the orientation tag in the first directory of an EXIF block, which is a TIFF.

    `default` stands in for a missing tag. A value that is not from 1 to 8 gives 1, upright.
    """
    block = tf.strings.regex_replace(block, r"^Exif\x00\x00", "")  # which some PNGs keep
    tiff = tf.io.decode_raw(block, tf.uint8, fixed_length=2**16)
    little_endian = tf.equal(tiff[0], ord("I"))

    def short_at(offset: tf.Tensor | int) -> tf.Tensor:
        """Returns the 16-bit unsigned integer at each offset, in the block's byte order."""
        offset = tf.minimum(offset, 2**16 - 2)
        first, second = (tf.cast(tf.gather(tiff, offset + step), tf.int32) for step in (0, 1))
        return tf.where(little_endian, first + 256 * second, 256 * first + second)

    # The block is under 64 KiB, so only the low half of the directory's offset matters.
    directory = tf.where(little_endian, short_at(4), short_at(6))
    entries = directory + 2 + _ENTRY_BYTES * tf.range(short_at(directory))
    values = tf.boolean_mask(short_at(entries + 8), short_at(entries) == _ORIENTATION_TAG)
    orientation = tf.concat([values, [default]], axis=0)[0]
    return tf.where((orientation >= 1) & (orientation <= 8), orientation, UPRIGHT)


def _exif_block(encoded: tf.Tensor) -> tf.Tensor:
    """Returns the TIFF block of a JPEG's EXIF segment, or no bytes if it has none."""

    def segment_header(start: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the marker and length in bytes of the segment at `start`."""
        head = tf.cast(
            tf.io.decode_raw(bytes_at(encoded, start, 4), tf.uint8, fixed_length=4), tf.int32
        )
        # Anything but a marker ends the search, as the start of the pixels does.
        marker = tf.where(tf.equal(head[0], _FILL), head[1], _START_OF_SCAN)
        return marker, tf.where(tf.equal(marker, _FILL), 1, 2 + 256 * head[2] + head[3])

    def is_exif(start: tf.Tensor) -> tf.Tensor:
        return tf.equal(segment_header(start)[0], _APP1) & tf.equal(
            bytes_at(encoded, start + 4, 6), b"Exif\0\0"
        )

    (start,) = tf.while_loop(
        lambda start: tf.not_equal(segment_header(start)[0], _START_OF_SCAN) & ~is_exif(start),
        lambda start: (start + segment_header(start)[1],),
        (tf.constant(2),),
    )
    return tf.where(
        is_exif(start),
        bytes_at(encoded, start + 10, tf.maximum(segment_header(start)[1] - 10, 0)),
        b"",
    )
