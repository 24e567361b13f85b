"""Finding the plain device bugs in source, without running it."""

import gc
import os
from collections.abc import Sequence

from samedevice.check import flow, notebooks, single_statements
from samedevice.check.subject import Subject
from samedevice.model.codes import Code
from samedevice.model.findings import Finding
from samedevice.model.places import Place
from samedevice.model.report import Note, Report
from samedevice.syntax import document
from samedevice.syntax.document import Document, Unreadable

_FILES_PER_WORKER = 50


def check_files(paths: Sequence[str]) -> Report:
    """The findings in these files, and a note for each file that could not be checked."""
    workers = min(os.cpu_count() or 1, len(paths) // _FILES_PER_WORKER)
    if workers > 1:
        import multiprocessing  # slow to import, and a commit hook rarely needs it

        with multiprocessing.Pool(workers, initializer=_leave_interrupts_to_parent) as pool:
            results = pool.map(_check_file, paths, chunksize=16)
    else:
        results = list(map(_check_file, paths))
    return Report(
        findings=[each for result in results for each in result if isinstance(each, Finding)],
        notes=[each for result in results for each in result if isinstance(each, Note)],
    )


def _leave_interrupts_to_parent() -> None:
    import signal

    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _check_file(path: str) -> Sequence[Finding | Note]:
    gc.disable()  # or it would scan a growing syntax tree again and again
    try:
        if path.endswith(".ipynb"):
            notebook = notebooks.read(path)
            return [*check_document(notebook), *(_refusal(path, each) for each in notebook.broken_cells)]
        text, encoding = document.decode(document.read_limited(path))
        if "torch" not in text:
            document.parse(text)
            return []
        return check_document(Document(path, text, encoding))
    except Unreadable as error:
        return [_refusal(path, error)]
    except RecursionError:
        return [_refusal(path, Unreadable("its code is nested too deeply to follow"))]
    finally:
        gc.enable()


def _refusal(path: str, error: Unreadable) -> Note:
    return Note(Code.NOT_CHECKED, f"not checked, as {error}", Place(path, error.line, "<module>"))


def check_document(source: Document) -> list[Finding]:
    subject = Subject(source)
    flow.follow(subject)
    single_statements.inspect(subject)
    return subject.findings()
