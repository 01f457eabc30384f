import io
import struct
import subprocess
import sys
import zlib
from contextlib import suppress

import cv2
import numpy as np
import PIL.Image
import pytest
from support import SEEDS

from udet_ros import UdetError
from udet_ros.messages.images import decode_file, decode_message
from udet_ros.messages.stored import BagMessageFactory

FACTORY = BagMessageFactory()
COLOUR = (200, 120, 40)
BGR = np.full((8, 1242, 3), COLOUR, np.uint8)


def raw(pixels, encoding, padding=0, **changes):
    rows = np.pad(pixels.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)))
    fields = {
        "height": len(rows),
        "width": pixels.shape[1],
        "step": rows.shape[1],
        "data": rows.ravel(),
    }
    return FACTORY("sensor_msgs/Image", encoding=encoding, **fields | changes)


def compressed(data, form="jpeg"):
    return FACTORY("sensor_msgs/CompressedImage", format=form, data=np.frombuffer(data, np.uint8))


def bayer(order):
    cell = np.reshape([COLOUR["bgr".index(letter)] for letter in order], (2, 2))
    return np.tile(cell.astype(np.uint8), (4, 621))


def packed_yuv(order):
    blue, green, red = COLOUR  # BT.601, in the studio range.
    values = {
        "y": 16 + 0.257 * red + 0.504 * green + 0.098 * blue,
        "u": 128 - 0.148 * red - 0.291 * green + 0.439 * blue,
        "v": 128 + 0.439 * red - 0.368 * green - 0.071 * blue,
    }
    pair = np.array([round(values[letter]) for letter in order], np.uint8)
    return np.tile(pair.reshape(2, 2), (8, 621, 1))


ENCODED = {
    "bgr8": BGR,
    "8UC3": BGR,
    "rgb8": BGR[..., ::-1].copy(),
    "bgra8": cv2.cvtColor(BGR, cv2.COLOR_BGR2BGRA),
    "rgba8": cv2.cvtColor(BGR, cv2.COLOR_BGR2RGBA),
    **{name: packed_yuv("uyvy") for name in ("yuv422", "uyvy")},
    **{name: packed_yuv("yuyv") for name in ("yuv422_yuy2", "yuyv")},
    **{f"bayer_{order}8": bayer(order) for order in ("rggb", "bggr", "gbrg", "grbg")},
}


@pytest.mark.parametrize("padding", [0, 2, 7])
@pytest.mark.parametrize("encoding", ENCODED)
def test_colours_are_right_in_every_encoding(encoding, padding):
    image = decode_message(raw(ENCODED[encoding], encoding, padding))
    assert (image.shape, image.dtype) == (BGR.shape, np.uint8)
    assert np.abs(image.astype(int) - BGR).max() <= 2


@pytest.mark.parametrize("padding", [0, 6])
@pytest.mark.parametrize(
    ("encoding", "order", "rows", "pairs"),
    [("nv12", "uv", 4, 621), ("nv21", "vu", 4, 621), ("nv24", "uv", 8, 1242)],
)
def test_colours_are_right_in_semi_planar_yuv(encoding, order, rows, pairs, padding):
    luma = np.pad(packed_yuv("yyyy")[..., 0], ((0, 0), (0, padding)))
    chroma = np.tile(packed_yuv(order * 2)[0, 0], (rows, pairs + padding * pairs // 1242))
    data = np.concatenate([luma.ravel(), chroma.ravel()])
    for step in (1242 + padding, len(data) // 8):
        image = decode_message(raw(BGR, encoding, step=step, data=data))
        assert np.abs(image.astype(int) - BGR).max() <= 2


@pytest.mark.parametrize(
    ("form", "pixels"),
    [
        ("rgb8; png compressed bgr8", BGR),
        ("rgb8; png compressed rgb8", ENCODED["rgb8"]),
        ("bayer_grbg8; png compressed ", bayer("grbg")),
        ("bayer_rggb8; png compressed mono8", bayer("rggb")),
        ("bayer_rggb8; png compressed bgr8", BGR),
    ],
)
def test_a_compressed_images_format_gives_its_pixel_layout(form, pixels):
    assert np.array_equal(decode_message(compressed(cv2.imencode(".png", pixels)[1], form)), BGR)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_fields_give_an_image_or_a_clear_error(seed):
    random = np.random.default_rng(seed)
    for _ in range(300):
        encoding = random.choice([*ENCODED, "nv12", "nv21", "nv24", "mono16", "bayer_rggb16"])
        width, height, step, length = random.integers((6, 6, 30, 200)).tolist()
        data = random.integers(256, size=length, dtype=np.uint8)
        message = raw(BGR, encoding, width=width, height=height, step=step, data=data)
        with suppress(UdetError):
            image = decode_message(message)
            assert (image.shape, image.dtype) == ((height, width, 3), np.uint8)


def test_a_jpeg_may_have_a_trailer_but_a_thumbnail_does_not_hide_a_cut():
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    file = io.BytesIO()
    thumbnail = cv2.imencode(".jpg", noise[:8, :8])[1].tobytes()
    PIL.Image.fromarray(noise).save(file, "JPEG", comment=thumbnail)
    whole = file.getvalue()
    assert np.array_equal(decode_file(whole + b"ftyp\xff\xda"), decode_file(whole))
    with pytest.raises(UdetError, match="cut off"):
        decode_file(whole[:-500])


def test_row_padding_changes_no_pixel():
    image = np.random.default_rng(0).integers(256, size=BGR.shape, dtype=np.uint8)
    assert np.array_equal(decode_message(raw(image, "bgr8", padding=2)), image)


@pytest.mark.parametrize(
    ("encoding", "kind", "value"),
    [("mono8", "u1", 100), ("mono16", "<u2", 25800), ("mono16", ">u2", 25800)],
)
def test_grey_of_either_depth_and_byte_order(encoding, kind, value):
    message = raw(np.full((8, 6), value, kind), encoding, is_bigendian=int(kind == ">u2"))
    assert np.array_equal(decode_message(message), np.full((8, 6, 3), 100))


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("grey", [False, True])
def test_compressed_images(suffix, grey):
    image = decode_message(compressed(cv2.imencode(suffix, BGR[..., 1] if grey else BGR)[1]))
    assert np.abs(image.astype(int) - (COLOUR[1] if grey else COLOUR)).max() <= 2
    assert image.shape == BGR.shape


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (raw(BGR, "rgb8", width=1920, step=3840), "step is 3840"),
        (raw(BGR, "bgr8", height=9), "data has 29808 bytes"),
        (raw(BGR, "bgr8", width=0), "empty"),
        (raw(BGR, "bgr8", width=60_000, height=60_000), "limit"),
        (raw(BGR[..., :2].copy(), "16UC1"), "depth image"),
        (raw(BGR, "nonsense"), "'nonsense' is not supported"),
        (raw(packed_yuv("yuyv")[:, :5].copy(), "yuyv"), "cannot be 5x8"),
        (compressed(b"", "16UC1; compressedDepth png"), "depth image"),
        (compressed(b""), "not a whole"),
        (compressed(b"\0\0\0\1", "h264"), "'h264' is a video stream"),
        (raw(BGR[..., 0].copy(), "nv12"), "data has 9936 bytes"),
    ],
)
def test_a_bad_message_names_its_fault(message, cause):
    with pytest.raises(UdetError, match=cause):
        decode_message(message)


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_a_file_cut_off_anywhere_is_refused(suffix):
    random = np.random.default_rng(0)
    data = cv2.imencode(suffix, random.integers(256, size=(64, 64, 3), dtype=np.uint8))[1].tobytes()
    for length in random.integers(len(data) - 20, size=40):
        with pytest.raises(UdetError, match=r"cut off|not a whole"):
            decode_file(data[:length])


@pytest.mark.parametrize("side", [9000, 30_000])
def test_a_declared_giant_is_refused_under_a_memory_cap(side):
    data = bytearray(cv2.imencode(".png", BGR)[1])
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    code = (
        "import psutil, resource, sys; from udet_ros.messages.images import decode_file;"
        "cap = psutil.Process().memory_info().vms + 50 * 2**20;"
        "resource.setrlimit(resource.RLIMIT_AS, (cap, cap)); decode_file(sys.stdin.buffer.read())"
    )
    errors = subprocess.run([sys.executable, "-c", code], input=data, capture_output=True).stderr
    assert b"40 megapixels" in errors.splitlines()[-1]
