"""Reads JPEG, PNG and GIF files as Pillow does, with the TensorFlow ops that an export can hold.

A file is a scalar string tensor. A damaged one may make an op fail, which the caller survives.
"""

import tensorflow as tf

from tfscst.data.pixels.photo import MOST_PIXELS, UPRIGHT
from tfscst.data.pixels.photo_files import MOST_METADATA_BYTES, PNG_CHUNK_OVERHEAD, PNG_SIGNATURE
from tfscst.features.preprocessing import decode_jpeg

DECODED_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif")
"""The suffixes of the formats that an export can decode."""

_JPEG_FILL = 0xFF  # every marker follows this byte
_JPEG_APP1 = 0xE1  # the marker of a segment that may hold EXIF
_JPEG_START_OF_SCAN = 0xDA
_EXIF_ORIENTATION_TAG = 0x0112
_EXIF_ENTRY_BYTES = 12
_PNG_XMP = b"XML:com.adobe.xmp\0"
_PNG_EXIF_AS_TEXT = b"Raw profile type exif\0"
_XMP_ORIENTATION = r'\C*?tiff:Orientation(?:="|>)([0-9])\C*'  # \C is any byte
_MOST_PACKED_BYTES = 2**16  # zlib can unpack each byte to a thousand
_GIF_HEADER_BYTES = 13
_GIF_FRAME_HEADER_BYTES = 10
_GIF_EXTENSION = 0x21  # the first byte of an extension block
_GIF_GRAPHIC_CONTROL = 0xF9  # the second byte of the one that says which colour is transparent
_GIF_END = b";"


def is_safe(file: tf.Tensor) -> tf.Tensor:
    """Returns whether the bytes look like a JPEG, a PNG or a whole GIF, within `MOST_PIXELS`.

    TensorFlow's decoders would also accept a BMP or half a GIF, and misread them.
    """
    last_byte = _bytes_at(file, tf.maximum(0, tf.strings.length(file) - 1), 1)
    is_whole_gif = (_bytes_at(file, 0, 4) == b"GIF8") & (last_byte == _GIF_END)
    sides_by_format = [
        (tf.io.is_jpeg(file), lambda: tf.io.extract_jpeg_shape(file, tf.int64)[:2]),
        (_is_png(file), lambda: tf.stack([_number_at(file, 16, 4), _number_at(file, 20, 4)])),
        (is_whole_gif, lambda: _gif_sides(file, 6)),
    ]
    sides = tf.case(sides_by_format, lambda: tf.zeros([2], tf.int64))
    pixel_count = tf.reduce_prod(tf.cast(sides, tf.float64))
    return (pixel_count > 0) & (pixel_count <= MOST_PIXELS)


def is_16_bit_png(file: tf.Tensor) -> tf.Tensor:
    return _is_png(file) & (_png_bit_depth(file) == 16)


def decode_8_bits(file: tf.Tensor) -> tf.Tensor:
    """Returns the levels of a file that `is_safe`: uint8 [height, width, bands], RGB or RGBA."""

    def decode_gif() -> tf.Tensor:
        gif = first_frame_on_white(file)
        frame = tf.raw_ops.DecodeImage(contents=gif, channels=3, expand_animations=False)
        return tf.ensure_shape(frame, [None, None, 3])

    decoders = [
        (tf.io.is_jpeg(file), lambda: decode_jpeg(file)),
        (_is_png(file), lambda: _decode_png(file)),
    ]
    return tf.case(decoders, decode_gif)


def orientation_of(file: tf.Tensor) -> tf.Tensor:
    """Returns a file's EXIF orientation, from 1 to 8. A missing or damaged one gives `UPRIGHT`."""
    readers = [
        (tf.io.is_jpeg(file), lambda: _exif_orientation(_jpeg_exif(file))),
        (_is_png(file), lambda: _png_orientation(file)),
    ]
    return tf.case(readers, lambda: tf.constant(UPRIGHT))


def _bytes_at(content: tf.Tensor, start: tf.Tensor | int, length: tf.Tensor | int) -> tf.Tensor:
    """Returns `length` bytes from `start`, or the rest for -1.

    Where the content ends too soon, this returns fewer bytes. `tf.strings.substr` would fail.
    """
    return tf.strings.substr(content, tf.minimum(start, tf.strings.length(content)), length)


def _number_at(
    content: tf.Tensor, start: tf.Tensor | int, length: int, little_endian: bool = False
) -> tf.Tensor:
    """Returns the unsigned integer of `length` bytes at `start` as int64. Missing bytes are 0."""
    digits = tf.io.decode_raw(_bytes_at(content, start, length), tf.uint8, fixed_length=length)
    powers = [256**power for power in range(length)]
    return tf.reduce_sum(tf.cast(digits, tf.int64) * (powers if little_endian else powers[::-1]))


def _exif_orientation(block: tf.Tensor, default: tf.Tensor | int = UPRIGHT) -> tf.Tensor:
    """Returns the orientation tag in the first directory of an EXIF block, which is a TIFF.

    `default` stands in for a missing tag. A value that is not from 1 to 8 gives `UPRIGHT`.
    """
    block = tf.strings.regex_replace(block, r"^Exif\x00\x00", "")  # which some PNGs keep
    tiff = tf.io.decode_raw(block, tf.uint8, fixed_length=2**16)
    little_endian = tf.equal(tiff[0], ord("I"))

    def short_at(offset: tf.Tensor | int) -> tf.Tensor:
        """Returns the 16-bit unsigned integer at each offset, in the block's byte order."""
        offset = tf.minimum(offset, 2**16 - 2)
        first = tf.cast(tf.gather(tiff, offset), tf.int32)
        second = tf.cast(tf.gather(tiff, offset + 1), tf.int32)
        return tf.where(little_endian, first + 256 * second, 256 * first + second)

    # The block is under 64 KiB, so only the low half of the directory's offset matters.
    directory = tf.where(little_endian, short_at(4), short_at(6))
    entries = directory + 2 + _EXIF_ENTRY_BYTES * tf.range(short_at(directory))
    values = tf.boolean_mask(short_at(entries + 8), short_at(entries) == _EXIF_ORIENTATION_TAG)
    orientation = tf.concat([values, [default]], axis=0)[0]
    return tf.where((orientation >= 1) & (orientation <= 8), orientation, UPRIGHT)


def _jpeg_exif(jpeg: tf.Tensor) -> tf.Tensor:
    """Returns the TIFF block of a JPEG's EXIF segment, or no bytes if it has none."""

    def marker_at(start: tf.Tensor) -> tf.Tensor:
        # Anything but a marker ends the search, as the start of the pixels does.
        is_marker = _number_at(jpeg, start, 1) == _JPEG_FILL
        return tf.where(is_marker, _number_at(jpeg, start + 1, 1), _JPEG_START_OF_SCAN)

    def length_at(start: tf.Tensor) -> tf.Tensor:
        length = 2 + tf.cast(_number_at(jpeg, start + 2, 2), tf.int32)
        return tf.where(marker_at(start) == _JPEG_FILL, 1, length)  # fill bytes may repeat

    def is_exif(start: tf.Tensor) -> tf.Tensor:
        return (marker_at(start) == _JPEG_APP1) & (_bytes_at(jpeg, start + 4, 6) == b"Exif\0\0")

    (start,) = tf.while_loop(
        lambda start: (marker_at(start) != _JPEG_START_OF_SCAN) & ~is_exif(start),
        lambda start: (start + length_at(start),),
        (tf.constant(2),),
    )
    block = _bytes_at(jpeg, start + 10, tf.maximum(length_at(start) - 10, 0))
    return tf.where(is_exif(start), block, b"")


def _is_png(file: tf.Tensor) -> tf.Tensor:
    return _bytes_at(file, 0, len(PNG_SIGNATURE)) == PNG_SIGNATURE


def _png_bit_depth(png: tf.Tensor) -> tf.Tensor:
    return tf.cast(_number_at(png, 24, 1), tf.int32)


def _decode_png(png: tf.Tensor) -> tf.Tensor:
    levels = tf.io.decode_png(png, channels=4)
    depth = _png_bit_depth(png)
    # Where the file has no transparency, TensorFlow fills in 2^depth - 1 and not 255.
    filler = tf.cast(tf.bitwise.left_shift(1, depth) - 1, tf.uint8)
    return tf.cond(
        depth < 8,
        lambda: levels[..., : tf.where(tf.reduce_max(levels[..., 3]) == filler, 3, 4)],
        lambda: levels,
    )


def _png_orientation(png: tf.Tensor) -> tf.Tensor:
    """Returns the orientation in a PNG's EXIF, or else in its XMP."""
    exif, exif_as_text, xmp_chunk = _png_metadata(png)
    block = tf.cond(
        exif != b"", lambda: _bytes_at(exif, 4, -1), lambda: _from_hex(_png_text(exif_as_text))
    )
    xmp = _png_text(xmp_chunk)
    digit = tf.cond(
        tf.strings.regex_full_match(xmp, _XMP_ORIENTATION),
        lambda: tf.strings.regex_replace(xmp, _XMP_ORIENTATION, r"\1"),
        lambda: tf.constant(str(UPRIGHT)),
    )
    return _exif_orientation(block, default=tf.strings.to_number(digit, tf.int32))


def _png_metadata(png: tf.Tensor) -> list[tf.Tensor]:
    """Returns the name and content of the chunks of EXIF, EXIF as text, and XMP, or no bytes."""
    size = tf.strings.length(png)

    def length_at(start: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.minimum(_number_at(png, start, 4), 2**30), tf.int32)

    def visit(start: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the start of the next chunk, and the starts of the wanted ones so far."""
        name = _bytes_at(png, start + 4, 4)
        is_text = tf.reduce_any(name == [b"tEXt", b"zTXt", b"iTXt"])
        is_wanted = [name == b"eXIf"]
        for keyword in (_PNG_EXIF_AS_TEXT, _PNG_XMP):
            is_wanted.append(is_text & (_bytes_at(png, start + 8, len(keyword)) == keyword))
        end = tf.where(name == b"IEND", size, start + length_at(start) + PNG_CHUNK_OVERHEAD)
        return end, tf.where(tf.stack(is_wanted), start, found)

    _, starts = tf.while_loop(
        lambda start, _: start < size, visit, (tf.constant(len(PNG_SIGNATURE)), tf.fill([3], size))
    )
    return [
        _bytes_at(png, start + 4, 4 + tf.minimum(length_at(start), MOST_METADATA_BYTES))
        for start in tf.unstack(starts)
    ]


def _png_text(chunk: tf.Tensor) -> tf.Tensor:
    """Returns the text of a chunk, or the start of a long one. A damaged one gives no bytes."""
    # After its keyword, zTXt has a method. iTXt has a flag, a method, a language and a translation.
    packed_head = r"^(zTXt[^\x00]*\x00\x00|iTXt[^\x00]*\x00\x01\x00([^\x00]*\x00){2})"
    head = _bytes_at(chunk, 0, _MOST_PACKED_BYTES)
    packed = tf.strings.regex_replace(head, packed_head, "")

    def unpacked() -> tf.Tensor:
        # Only tf.data's ops can go on after an error.
        texts = tf.data.Dataset.from_tensors(packed).map(
            lambda data: _bytes_at(tf.io.decode_compressed(data, "ZLIB"), 0, MOST_METADATA_BYTES)
        )
        return texts.ignore_errors().reduce(b"", lambda _, text: text)

    return tf.cond((packed != head) & (packed != b""), unpacked, lambda: chunk)


def _from_hex(text: tf.Tensor) -> tf.Tensor:
    """Returns the EXIF block that ImageMagick and Exiv2 write in hex, after three lines."""
    digits = tf.strings.regex_replace(_bytes_at(text, 0, 2**18), r"^(.*\n){3}|\s", "")
    codes = tf.cast(tf.io.decode_raw(tf.strings.lower(digits), tf.uint8), tf.int32)
    halves = tf.where(codes >= ord("a"), codes - ord("a") + 10, codes - ord("0")) % 16
    pairs = tf.reshape(halves[: tf.size(halves) // 2 * 2], [-1, 2])
    every_byte = tf.constant([bytes([value]) for value in range(256)])
    return tf.strings.reduce_join(tf.gather(every_byte, 16 * pairs[:, 0] + pairs[:, 1]))


def first_frame_on_white(gif: tf.Tensor) -> tf.Tensor:
    """Returns a GIF of only the first frame, whose transparent colour is made opaque white.

    TensorFlow's decoder would unpack every frame, and make that colour black. A frame of over
    `MOST_PIXELS` gives no bytes, which it refuses.
    """
    numbers = tf.io.decode_raw(tf.strings.join([gif, b"\0"]), tf.uint8)
    last = tf.size(numbers) - 1

    def byte(offset: tf.Tensor | int) -> tf.Tensor:
        return tf.cast(tf.gather(numbers, tf.minimum(offset, last)), tf.int32)

    def table_size(flags: tf.Tensor) -> tf.Tensor:
        """The top bit says that a table of colours follows, and the low three how many it has."""
        return tf.where(flags >= 128, tf.bitwise.left_shift(2, flags % 8), 0)

    def after_sub_blocks(first: tf.Tensor) -> tf.Tensor:
        """Skips pieces that each start with their length in one byte, up to an empty one."""
        (end,) = tf.while_loop(
            lambda sub_block: byte(sub_block) > 0,
            lambda sub_block: (sub_block + byte(sub_block) + 1,),
            (first,),
        )
        return end + 1

    def skip_extension(offset: tf.Tensor, control: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the offsets of the next block, and of the latest graphic control extension."""
        is_control = byte(offset + 1) == _GIF_GRAPHIC_CONTROL
        return after_sub_blocks(offset + 2), tf.where(is_control, offset, control)

    shared_colours = table_size(byte(10))
    frame, control = tf.while_loop(
        lambda offset, _: byte(offset) == _GIF_EXTENSION,
        skip_extension,
        (_GIF_HEADER_BYTES + 3 * shared_colours, tf.constant(0)),
    )
    own_colours = table_size(byte(frame + 9))
    table = tf.where(own_colours > 0, frame + _GIF_FRAME_HEADER_BYTES, _GIF_HEADER_BYTES)
    colour_count = tf.where(own_colours > 0, own_colours, shared_colours)
    clear_colour = byte(control + 6)
    is_transparent = (control > 0) & (byte(control + 3) % 2 == 1) & (clear_colour < colour_count)
    whitened = _overwritten(gif, table + 3 * clear_colour, b"\xff\xff\xff")
    opaque = tf.where(is_transparent, _overwritten(whitened, control + 3, b"\0"), gif)

    # The frame's pixels follow its table, and one byte that gives their code size.
    pixels = frame + _GIF_FRAME_HEADER_BYTES + 3 * own_colours + 1
    first_frame = tf.strings.join([_bytes_at(opaque, 0, after_sub_blocks(pixels)), _GIF_END])
    return tf.where(tf.reduce_prod(_gif_sides(gif, frame + 5)) <= MOST_PIXELS, first_frame, b"")


def _gif_sides(gif: tf.Tensor, start: tf.Tensor | int) -> tf.Tensor:
    """Returns the width and height [2] that a GIF's header, or a frame's, has from `start` on."""
    return tf.stack([_number_at(gif, start + offset, 2, little_endian=True) for offset in (0, 2)])


def _overwritten(content: tf.Tensor, offset: tf.Tensor, new: bytes) -> tf.Tensor:
    after = _bytes_at(content, offset + len(new), -1)
    return tf.strings.join([_bytes_at(content, 0, offset), new, after])
