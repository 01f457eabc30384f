"""Pixels to and from image messages and image files. What cannot be decoded is refused by name."""

import io
import warnings
from typing import Any, BinaryIO

import cv2
import numpy as np
import PIL.Image
from rosbags.image.image import ENCODINGMAP, convert_color

from udet_ros.messages.common import MessageFactory
from udet_ros.utils.arrays import MAX_PIXELS, Image, check_size
from udet_ros.utils.errors import UdetError

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")

_ALIASES = {"8uc1": "mono8", "8uc3": "bgr8", "8uc4": "bgra8"}
_DEPTH_ENCODINGS = ("16uc1", "32fc1")
_SEMI_PLANAR = {"nv12": cv2.COLOR_YUV2BGR_NV12, "nv21": cv2.COLOR_YUV2BGR_NV21, "nv24": None}
"""A plane of Y, then one of interleaved U and V. In nv24 that has every pixel's."""
_VIDEO_CODECS = ("h264", "h.264", "h265", "h.265", "hevc", "av1", "vp8", "vp9", "theora")
# BT.601 in the studio range, as OpenCV takes the other YUV encodings. Columns: Y, U, V and 1.
_YUV_TO_BGR = np.array(
    [[1.164, 2.018, 0, -276.9], [1.164, -0.391, -0.813, 135.5], [1.164, 0, 1.596, -222.9]]
)
_FILE_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"


def image_message(factory: MessageFactory, header: Any, image: Image) -> Any:
    """Build an Image from H x W x 3 uint8 BGR, H x W uint8, or H x W float32."""
    if image.ndim == 3:
        encoding = "bgr8"
    elif image.dtype == np.uint8:
        encoding = "mono8"
    else:
        encoding = "32FC1"
    return factory(
        "sensor_msgs/Image",
        header=header,
        height=image.shape[0],
        width=image.shape[1],
        encoding=encoding,
        step=image.nbytes // image.shape[0],
        data=factory.numbers(image.ravel().view(np.uint8)),
    )


def jpeg_message(factory: MessageFactory, header: Any, image: Image) -> Any:
    """Build a CompressedImage from H x W x 3 uint8 BGR."""
    data = factory.numbers(cv2.imencode(".jpg", image)[1].ravel())
    return factory("sensor_msgs/CompressedImage", header=header, format="jpeg", data=data)


def is_depth(message: Any) -> bool:
    """Tell whether an Image or a CompressedImage holds distances, not a picture."""
    kind = message.format if hasattr(message, "format") else message.encoding
    return bool(kind.lower().startswith(_DEPTH_ENCODINGS))


def decode_message(message: Any) -> Image:
    """Return an Image or a CompressedImage as H x W x 3 uint8 BGR. It may share the data."""
    compressed = hasattr(message, "format")
    if is_depth(message):
        kind = message.format if compressed else message.encoding
        raise UdetError(f"{kind} is a depth image, not a camera's picture")
    return _decode_compressed(message) if compressed else _decode_raw(message)


def open_header(file: BinaryIO) -> PIL.Image.Image:
    """Read an image file up to its pixels, and refuse it if it is too large."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of sizes that check_size refuses.
            header = PIL.Image.open(file, formats=_FILE_FORMATS)
    except PIL.Image.DecompressionBombError as error:
        raise UdetError(f"the image declares more than {MAX_PIXELS // 10**6} megapixels") from error
    except (OSError, ValueError) as error:
        raise UdetError(f"the data is not a whole {', '.join(_FILE_FORMATS)} image") from error
    check_size(*header.size)
    return header


def decode_file(data: bytes) -> Image:
    """Return the contents of an image file as H x W x 3 uint8 BGR."""
    file = io.BytesIO(data)
    open_header(file)
    # OpenCV would fill a JPEG's missing rows with grey. The end marker must follow the header,
    # whose thumbnail has one of its own. Anything may follow it, such as a phone's video.
    cut = data.startswith(_JPEG_START) and data.rfind(_JPEG_END) < file.tell()
    image = None if cut else cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    if image is None:
        raise UdetError("the image is cut off or damaged")
    return image


def _decode_compressed(message: Any) -> Image:
    """Follow image_transport, whose format is `ENCODING; CODEC compressed LAYOUT`, or a codec."""
    encoding, _, packing = message.format.lower().partition(";")
    try:
        image = decode_file(bytes(message.data))
    except UdetError as error:
        if any(codec in message.format.lower() for codec in _VIDEO_CODECS):
            raise UdetError(
                f"the format {message.format!r} is a video stream, not JPEG or PNG; decode it "
                "first, as `ros2 run image_transport republish` does with the codec's plugin"
            ) from error
        raise
    if (
        encoding.startswith("bayer_")
        and "bgr" not in packing
        and encoding[:10] + "8" in ENCODINGMAP
    ):
        return _to_bgr(image[..., :1], encoding[:10] + "8")  # The mosaic itself was compressed.
    if encoding.startswith(("rgb", "bgr")) and packing and "compressed bgr" not in packing:
        return _to_bgr(image, "rgb8")
    return image


def _decode_raw(message: Any) -> Image:
    encoding = _ALIASES.get(message.encoding.lower(), message.encoding.lower())
    if encoding not in ENCODINGMAP and encoding not in _SEMI_PLANAR:
        raise UdetError(f"the encoding {message.encoding!r} is not supported")
    check_size(message.width, message.height)
    if encoding in _SEMI_PLANAR:
        return _decode_semi_planar(message, _SEMI_PLANAR[encoding])
    _, _, depth, channels = ENCODINGMAP[encoding]
    dtype = np.dtype(depth).newbyteorder(">" if message.is_bigendian else "<")
    pixels = plane(message, (message.height, message.width, channels), dtype, message.step)
    return _to_bgr(pixels.astype(depth, copy=False), encoding)


def _decode_semi_planar(message: Any, conversion: int | None) -> Image:
    width, height, step = message.width, message.height, message.step
    # Some drivers give the bytes of both planes over the height as the step.
    planes = 3 if conversion is None else 1.5
    if len(message.data) < step * height * planes and step >= width * planes:
        step = int(step / planes)
    byte = np.dtype(np.uint8)
    if conversion is None:
        luma = plane(message, (height, width, 1), byte, step)
        chroma = plane(message, (height, width, 2), byte, 2 * step, offset=step * height)
        return cv2.transform(np.dstack([luma, chroma]), _YUV_TO_BGR)
    if width % 2 or height % 2:
        raise UdetError(f"a {message.encoding} image cannot be {width}x{height} pixels")
    return cv2.cvtColor(plane(message, (height * 3 // 2, width, 1), byte, step), conversion)


def plane(
    message: Any, shape: tuple[int, int, int], dtype: np.dtype[Any], step: int, offset: int = 0
) -> Image:
    """Return a view of rows x columns x channels of a message's data, with `step` bytes a row."""
    rows, columns, channels = shape
    pixel_bytes = channels * dtype.itemsize
    if step < columns * pixel_bytes:
        raise UdetError(
            f"step is {message.step} bytes, but a row of {columns} {message.encoding} pixels "
            f"takes {columns * pixel_bytes}"
        )
    if len(message.data) < offset + step * rows:
        raise UdetError(
            f"data has {len(message.data)} bytes, but {message.height} rows of {message.encoding} "
            f"with a step of {message.step} take {offset + step * rows}"
        )
    return np.ndarray(shape, dtype, message.data, offset, (step, pixel_bytes, dtype.itemsize))


def _to_bgr(pixels: Image, encoding: str) -> Image:
    try:
        return convert_color(pixels, encoding, "bgr8")
    except cv2.error as error:
        height, width = pixels.shape[:2]
        raise UdetError(f"a {encoding} image cannot be {width}x{height} pixels") from error
