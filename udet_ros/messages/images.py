"""Pixels to and from image messages and image files. What cannot be decoded is refused by name."""

import io
import warnings
from typing import Any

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
_PLANAR_ENCODINGS = ("nv12", "nv21")
_FILE_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
_JPEG_START, _JPEG_SCAN, _JPEG_END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"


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
    return decode_file(bytes(message.data)) if compressed else _decode_raw(message)


def decode_file(data: bytes) -> Image:
    """Return the contents of an image file as H x W x 3 uint8 BGR."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of sizes that check_size refuses.
            check_size(*PIL.Image.open(io.BytesIO(data), formats=_FILE_FORMATS).size)
    except PIL.Image.DecompressionBombError as error:
        raise UdetError(f"the image declares more than {MAX_PIXELS // 10**6} megapixels") from error
    except (OSError, ValueError) as error:
        raise UdetError(f"the data is not a whole {', '.join(_FILE_FORMATS)} image") from error
    # OpenCV would fill the missing rows of a JPEG with grey.
    cut = data.startswith(_JPEG_START) and data.rfind(_JPEG_END) < data.rfind(_JPEG_SCAN)
    image = None if cut else cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    if image is None:
        raise UdetError("the image is cut off or damaged")
    return image


def _decode_raw(message: Any) -> Image:
    width, height, step = message.width, message.height, message.step
    encoding = _ALIASES.get(message.encoding.lower(), message.encoding.lower())
    if encoding not in ENCODINGMAP or encoding in _PLANAR_ENCODINGS:
        raise UdetError(f"the encoding {message.encoding!r} is not supported")
    check_size(width, height)
    _, _, depth, channels = ENCODINGMAP[encoding]
    dtype = np.dtype(depth).newbyteorder(">" if message.is_bigendian else "<")
    pixel_bytes = channels * dtype.itemsize
    if step < width * pixel_bytes:
        raise UdetError(
            f"step is {step} bytes, but a row of {width} {encoding} pixels "
            f"takes {width * pixel_bytes}"
        )
    if len(message.data) < step * height:
        raise UdetError(
            f"data has {len(message.data)} bytes, but {height} rows of {step} take {step * height}"
        )
    strides = step, pixel_bytes, dtype.itemsize
    pixels: Image = np.ndarray((height, width, channels), dtype, message.data, strides=strides)
    try:
        return convert_color(pixels.astype(depth, copy=False), encoding, "bgr8")
    except cv2.error as error:
        raise UdetError(f"a {encoding} image cannot be {width}x{height} pixels") from error
