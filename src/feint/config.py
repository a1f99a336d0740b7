"""Validated, immutable options: the base class of attacks, training presets and study files."""

from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from feint.errors import FeintError, make_unknown_name_error


class Config(BaseModel):
    """Immutable options, declared as annotated fields and passed as keyword arguments.

    Raises:
        FeintError: If an option is unknown, missing or invalid.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    display_name: ClassVar[str | None] = None
    """The name used in error messages. It defaults to the class name, so internal classes should set it."""

    def __init__(self, /, **options: Any) -> None:
        owner, fields = self.display_name or type(self).__name__, type(self).model_fields
        for name in options:
            if name not in fields:
                raise make_unknown_name_error(f"{owner} option", name, fields)
        try:
            super().__init__(**options)
        except ValidationError as error:
            detail = error.errors()[0]
            actual = "" if detail["type"] == "missing" else f" (got {str(detail['input'])[:80]})"
            field_name = detail["loc"][0] if detail["loc"] else ""
            expected = detail["msg"].partition(" or instance of")[0]
            raise FeintError(f"Invalid {owner} option '{field_name}': {expected}{actual}.") from error

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy in which `changes` override the current options."""
        return type(self)(**{name: getattr(self, name) for name in self.model_fields_set} | changes)
