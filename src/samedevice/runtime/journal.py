"""How a process hands what it finds to the run that it belongs to."""

import contextlib
import ctypes
import os
from pathlib import Path
from typing import Any

from samedevice import variables
from samedevice.model import codec
from samedevice.model.findings import Finding
from samedevice.model.report import Limit, Note
from samedevice.runtime import counters, debug, journal_file
from samedevice.runtime.journal_file import EntryKind
from samedevice.runtime.listeners import Listeners
from samedevice.runtime.membership import membership

_STANDARD_ERROR = 2
_COUNTERS_PER_FILE = 4096  # a mapping holds a file descriptor, and a suite may have thousands of findings


class Journal:
    """This process's writer. Until it is attached to a run, it writes nothing."""

    def __init__(self) -> None:
        # Told, perhaps more than once, when what is kept in memory must be written down.
        self.before_report: Listeners[[]] = Listeners()
        # Told when findings that have been recorded are to be recorded anew.
        self.on_fresh_start: Listeners[[]] = Listeners()
        self._folder: Path | None = None
        self._test = os.environ.get(variables.TEST) or None  # a copy, since tests clear the environment
        self._rank: int | None = None
        self._spare_counters: list[counters.SharedCounter] = []
        self._occurrences: dict[tuple[object, ...], ctypes.c_uint64] = {}  # by a finding's identity
        self._written_once: set[bytes] = set()

    def attach(self, folder: Path) -> None:
        self._folder = folder
        os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        self._spare_counters = []  # they are the parent's
        self.start_afresh()

    def start_afresh(self) -> None:
        """Record anew what has been recorded before, as for the next test or cell."""
        self._occurrences.clear()
        self._written_once.clear()
        self.on_fresh_start.tell()

    @property
    def current_test(self) -> str | None:
        return self._test

    def enter_test(self, name: str | None) -> None:
        """From now on, attribute to the test `name` what this process and its new children record."""
        self._test = name
        os.environ[variables.TEST] = name or ""
        self.start_afresh()

    def enter_rank(self, rank: int) -> None:
        """From now on, attribute this process's findings to that rank of a distributed job."""
        self._rank = rank

    def new_operator_counter(self) -> ctypes.c_uint64:
        """A counter for an engine to increment. The report's `device_ops` is the sum of them all."""
        (counter,) = self._new_counters(journal_file.OPERATOR_COUNTS_ENDING, 1)
        return counter.count_in_memory

    def record_finding(self, finding: Finding) -> ctypes.c_uint64:
        """Record a finding, and return the count of its occurrences, which the caller may add to."""
        identity = finding.identity
        if identity not in self._occurrences:
            finding.tests = finding.tests or ([self._test] if self._test else [])
            finding.ranks = finding.ranks or self._ranks()
            finding.cards = [card.label] if (card := membership.settings.chosen_card) else []
            counter = self._next_counter()
            self._occurrences[identity] = counter.count_in_memory
            self._write(EntryKind.FINDING, codec.encode(finding), counter=[counter.file_name, counter.offset])
        self._occurrences[identity].value += finding.count
        return self._occurrences[identity]

    def has_recorded(self, finding: Finding) -> bool:
        return finding.identity in self._occurrences

    def record_expected_failure(self, test: str) -> None:
        """Withdraw the findings of a test that is marked as failing."""
        self._write(EntryKind.EXPECTED_FAILURE, test, once=True)

    def record_note(self, note: Note) -> None:
        self._write(EntryKind.NOTE, codec.encode(note), once=True)

    def record_section(self, name: str, data: Any) -> None:
        """Add this process's part of an optional section of the report."""
        self._write(EntryKind.SECTION, data, name=name)

    def record_limit(self, limit: Limit) -> None:
        limit.test = limit.test or self._test
        self._write(EntryKind.LIMIT, codec.encode(limit), once=True)

    def record_setup_error(self, message: str) -> None:
        self._write(EntryKind.SETUP_ERROR, message)

    def _ranks(self) -> list[int]:
        rank = os.environ.get("RANK", "") if self._rank is None else str(self._rank)
        return [int(rank)] if rank.isdecimal() else []

    def _next_counter(self) -> counters.SharedCounter:
        while True:
            try:
                return self._spare_counters.pop()  # one step, so two threads never get the same
            except IndexError:
                self._spare_counters = self._new_counters("counts", _COUNTERS_PER_FILE)

    def _new_counters(self, ending: str, how_many: int) -> list[counters.SharedCounter]:
        try:
            return counters.create(self._folder, ending, how_many)
        except OSError as error:
            self._own_up("make a counter", error)
            return counters.create(None, ending, how_many)

    def _write(self, kind: EntryKind, data: object, *, once: bool = False, **extra: object) -> None:
        line = journal_file.encode(kind, data, **extra)
        if self._folder is None or line in self._written_once:
            return
        if once:
            self._written_once.add(line)
        try:
            journal_file.append(self._folder, line)
        except OSError as error:
            self._own_up(f"record a {kind}", error)

    def _own_up(self, doing: str, error: OSError) -> None:
        """See to it that a run which has lost something is no pass. `doing` completes "failed to"."""
        assert self._folder
        debug.show_error(doing, error)
        try:
            journal_file.mark_incomplete(self._folder)
        except OSError:  # this process has become another user, and only its output is left
            with contextlib.suppress(OSError):
                os.write(_STANDARD_ERROR, f"samedevice failed to {doing}: {error}\n".encode(errors="replace"))


journal = Journal()
