"""Carrying findings out of DataLoader's workers and DataParallel's threads, which hand on only text."""

import functools
import sys
from typing import Any

import torch

from samedevice.runtime import failures

_FINDING = "_samedevice_finding"


def carry_findings() -> None:
    wrapper = torch._utils.ExceptionWrapper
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
