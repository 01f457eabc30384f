"""The base of every validated group of settings."""

from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from udet_ros.utils.errors import UdetError

_MAX_CAUSES = 5


class Schema(BaseModel):
    """Immutable fields that refuse unknown names and non-finite numbers."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True
    )

    @classmethod
    def checked(cls, values: object, origin: object) -> Self:
        """Validate a mapping. An error names `origin` and each refused field."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            causes = "; ".join(_describe(fault) for fault in error.errors()[:_MAX_CAUSES])
            raise UdetError(f"{origin}: {causes}") from error

    def updated(self, **fields: object) -> Self:
        """Return a validated copy with these fields replaced."""
        return self.checked(dict(self) | fields, type(self).__name__)


def _describe(fault: ErrorDetails) -> str:
    field = ".".join(map(str, fault["loc"])) or "contents"
    if isinstance(fault["input"], dict):
        return f"{field}: {fault['msg']}"
    return f"{field}: {fault['msg']} (got {fault['input']!r:.80})"
