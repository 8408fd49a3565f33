"""Where in users' code a saga is being defined."""

import inspect
from dataclasses import dataclass
from types import CodeType, FrameType

from django.apps import apps


@dataclass(frozen=True)
class SourceLocation:
    line: str  # "path:number"
    module: CodeType | None  # the module whose top level led there, if one did
    at_import: bool

    def __str__(self) -> str:
        return self.line

    def is_reload_of(self, earlier: "SourceLocation") -> bool:
        if self.module is None or earlier.module is None:
            return False
        return self.module is not earlier.module and self.module.co_filename == earlier.module.co_filename


def location_of_caller() -> SourceLocation:
    frame = inspect.currentframe()
    assert frame
    while frame.f_back and _module_name(frame).partition(".")[0] in ("sagas", "typing"):
        frame = frame.f_back
    module = _module_being_run(frame)
    return SourceLocation(
        f"{frame.f_code.co_filename}:{frame.f_lineno}", module, at_import=bool(module) or not apps.ready
    )


def _module_being_run(caller: FrameType) -> CodeType | None:
    """The program's own module, such as a test runner's `__main__`, counts only if it is the caller itself."""
    frame: FrameType | None = caller
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame is None or (frame is not caller and _module_name(frame).startswith("__")):
        return None
    return frame.f_code


def _module_name(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))
