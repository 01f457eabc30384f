"""Message classes that need no ROS, for bags."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from udet_ros.messages.common import full_name
from udet_ros.utils.files import SHARE, read_text, read_yaml


@cache
def typestore() -> Typestore:
    """Return Jazzy's messages, with vision_msgs and our own."""
    upstream = read_yaml(Path(__file__).with_name("vision_msgs.yaml"))
    texts = {f"vision_msgs/{name}": "\n".join(fields) for name, fields in upstream.items()}
    texts |= {f"udet_ros/{path.stem}": read_text(path) for path in SHARE.glob("msg/*.msg")}
    types: dict[str, Any] = {}
    for name, text in texts.items():
        types |= get_types_from_msg(text, full_name(name))
    store = get_typestore(Stores.ROS2_JAZZY)
    store.register(types)
    return store


class BagMessageFactory:
    """The `MessageFactory` for rosbags, whose classes have no defaults of their own."""

    def __call__(self, name: str, /, **fields: Any) -> Any:
        """Build a message."""
        return _class(name)(**(_defaults(full_name(name)) | fields))

    def numbers(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the array itself."""
        return values


@cache
def _class(name: str) -> Any:
    return typestore().types[full_name(name)]


@cache
def _defaults(name: str) -> dict[str, Any]:
    defaults = {field: _zero(*kind) for field, kind in typestore().fielddefs[name][1]}
    return defaults | {"w": 1.0} if name == "geometry_msgs/msg/Quaternion" else defaults


def _zero(node: Nodetype, details: Any) -> Any:
    if node == Nodetype.NAME:
        return typestore().types[details](**_defaults(details))
    if node == Nodetype.BASE:
        return "" if details[0] == "string" else np.zeros((), details[0]).item()
    (inner, kind), length = details
    if inner == Nodetype.NAME or kind[0] == "string":
        return []
    return np.zeros(length if node == Nodetype.ARRAY else 0, kind[0])
