"""The base of every validated group of settings."""

from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from udet_ros.errors import UdetError

_MAX_CAUSES = 5
_SchemaT = TypeVar("_SchemaT", bound="Schema")


class Schema(BaseModel):
    """Immutable fields that refuse unknown names and non-finite numbers."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True
    )

    @classmethod
    def checked(cls: type[_SchemaT], values: object, origin: object) -> _SchemaT:
        """Validate a mapping. An error names `origin` and each refused field."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            causes = "; ".join(
                f"{'.'.join(map(str, fault['loc'])) or 'contents'}: {fault['msg']}"
                + ("" if isinstance(fault["input"], dict) else f" (got {fault['input']!r:.80})")
                for fault in error.errors()[:_MAX_CAUSES]
            )
            raise UdetError(f"{origin}: {causes}") from error
