"""Every subject that has probes. A subject's name starts with its suite, such as `module/`."""

import functools
import importlib.util
import re
import sys
import types
import unittest
from collections.abc import Callable, Iterator

import attention_probes
import collective_probes
import fuzzer
import programs
import recurrent_probes
import special_probes
from calls import Probe
from plan import Plan

Subjects = dict[str, Callable[[], Iterator[Probe]]]

# A plan that names these suites alone is spared the seconds that PyTorch's samples take to import.
_WITHOUT_SAMPLES = re.compile(r"\^\(?((attention|recurrent|special|collective|fuzz)\|?)+\)?/[^|]*")


def chosen(plan: Plan) -> Iterator[tuple[str, Callable[[], Iterator[Probe]]]]:
    """The plan's subjects, in an order that mixes the suites, so that a run cut short has some of each."""
    if plan.given:
        yield "given/programs", functools.partial(map, programs.as_probe, plan.given)
        return
    yield from _in_order(_share_of(collective_probes.subjects(), plan), plan)
    found: Subjects = {
        **attention_probes.subjects(),
        **recurrent_probes.subjects(),
        **special_probes.subjects(),
        **fuzzer.subjects(plan.seed, plan.programs),
    }
    if not _WITHOUT_SAMPLES.fullmatch(plan.only):
        found |= _share_of(_from_samples(), plan)
    yield from _in_order(found, plan)


def _share_of(found: Subjects, plan: Plan) -> Subjects:
    return {name: make for name, make in found.items() if plan.lot_of(name) < plan.share}


def _in_order(found: Subjects, plan: Plan) -> list[tuple[str, Callable[[], Iterator[Probe]]]]:
    names = sorted(found, key=lambda name: (process_for(name), plan.lot_of(name)))
    return [(name, found[name]) for name in names if plan.wants(name)]


def process_for(subject: str) -> str:
    """Subjects share a process only if this is equal. A process group cannot be relied on to end cleanly."""
    return subject.rpartition("/")[0] if subject.startswith("collective/") else "the rest"


def _from_samples() -> Subjects:
    if not importlib.util.find_spec("expecttest"):  # the samples' module imports it, for a base class
        sys.modules["expecttest"] = types.ModuleType("expecttest")
        vars(sys.modules["expecttest"]).update(TestCase=unittest.TestCase, ACCEPT=False)
    import listed_probes
    import module_probes
    import operator_probes

    return operator_probes.subjects() | module_probes.subjects() | listed_probes.subjects()
