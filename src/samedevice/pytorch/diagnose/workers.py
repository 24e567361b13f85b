"""Carrying findings out of PyTorch's workers, which hand on only the text of their errors."""

import functools
import sys
from types import ModuleType
from typing import Any

import torch

from samedevice.session import failures, imports

_FINDING = "_samedevice_finding"


def carry_findings() -> None:
    _carry_in_wrappers(torch._utils.ExceptionWrapper)
    imports.after_import("torch.multiprocessing.spawn", _record_in_spawned)


def _carry_in_wrappers(wrapper: Any) -> None:
    """DataLoader's workers and pin-memory thread, and DataParallel's threads."""
    construct, reraise = wrapper.__init__, wrapper.reraise

    @functools.wraps(construct)
    def construct_diagnosed(self: Any, exc_info: Any = None, *args: Any, **kwargs: Any) -> None:
        construct(self, exc_info, *args, **kwargs)
        error = (exc_info or sys.exc_info())[1]
        if error and (finding := failures.diagnose(error)):
            setattr(self, _FINDING, finding)

    @functools.wraps(reraise)
    def reraise_diagnosed(self: Any) -> None:
        try:
            reraise(self)
        except BaseException as error:
            if hasattr(self, _FINDING):
                failures.attach(error, getattr(self, _FINDING))
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # hides this frame
            raise

    wrapper.__init__, wrapper.reraise = construct_diagnosed, reraise_diagnosed


def _record_in_spawned(spawn: ModuleType) -> None:
    """A spawned process catches its error, and sends the parent the traceback's text."""
    wrap = spawn._wrap

    @functools.wraps(wrap)  # it is pickled by its name
    def wrap_recording(*args: Any) -> None:
        try:
            wrap(*args)
        except SystemExit as leaving:
            if leaving.code:
                failures.record(leaving.__context__)
            raise

    vars(spawn)["_wrap"] = wrap_recording
