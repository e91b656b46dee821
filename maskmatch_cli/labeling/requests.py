"""What the page may ask of the server."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

ClassName = Annotated[str, Field(max_length=1000)]


class Edit(BaseModel):
    tab: str = ""
    since: int = 0  # the ledger's revision that the tab has shown


class Label(Edit):
    kind: Literal["label"]
    images: dict[ClassName, list[int]]
    chosen: Literal["picked", "bulk", "random"]  # random ones form the test set
    create: bool = False  # the class may be new


class Mark(Edit):
    kind: Literal["ignore", "unknown", "clear", "skip", "keep"]
    images: list[int]


class Unskip(Edit):
    kind: Literal["unskip"]


class ChangeClass(Edit):
    kind: Literal["add", "rename", "merge", "delete"]
    name: ClassName
    to: ClassName = ""


class Undo(Edit):
    kind: Literal["undo"]
    action: int


AnyEdit = Label | Mark | Unskip | ChangeClass | Undo


class Browse(BaseModel):
    show: Literal["unlabeled", "labeled", "test", "skipped", "ignore", "unknown", "missed", "all"] = "unlabeled"
    name: ClassName = ""  # of a class; blank for all
    order: Literal["surest", "unsure"] = "surest"
    like: int | None = None
    search: str = ""
    search_in: Literal["names", "pictures"] = "names"
