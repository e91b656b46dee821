"""The strict base of every recipe table, and the value types that tables share."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Never

from pydantic import BaseModel, ConfigDict, Field

# Values that may be `auto` are read from a `ResolvedRecipe`, which has none left. So the type checker is told
# that the alternative does not exist, while validation accepts it.
if TYPE_CHECKING:
    Auto = Never
else:
    Auto = Literal["auto"]
AUTO: Any = "auto"

Count = Annotated[int, Field(ge=1, le=10**9)]
Weight = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
ImageSize = Annotated[int, Field(ge=8, le=1024)]
Effort = Literal["quick", "normal", "thorough"]


class Table(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, frozen=True, defer_build=True)
