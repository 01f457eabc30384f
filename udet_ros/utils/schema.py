"""The base of every validated group of settings."""

from typing import Any, ClassVar, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
)

from udet_ros.utils.errors import UdetError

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


class Extended(Schema):
    """A stored schema that has gained fields.

    At their defaults they are left out of dumps, so that an older model keeps its digest.
    """

    later_fields: ClassVar[tuple[str, ...]]

    @model_serializer(mode="wrap")
    def _without_unused(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = type(self).model_fields
        unused = {name for name in self.later_fields if getattr(self, name) == fields[name].default}
        return {name: value for name, value in serialise(self).items() if name not in unused}
