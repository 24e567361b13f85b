"""The part of a batch that runs under samedevice: `fork_cases.py MODULE,MODULE... PROGRAM...`.

It imports the modules, and runs each program in a fork. What a program did goes to files beside it.
"""

import gc
import importlib
import json
import multiprocessing
import os
import runpy
import sys
from pathlib import Path

from samedevice.runtime.journal import journal

PATIENCE_SECONDS = 300


def run_case(program):
    journal.enter_test(program.stem)  # so that the report names the case of each finding and limit
    for descriptor, ending in ((1, ".stdout"), (2, ".stderr")):
        with open(program.with_suffix(ending), "wb") as file:
            os.dup2(file.fileno(), descriptor)
    sys.argv = [str(program)]
    try:
        runpy.run_path(str(program), run_name="__main__")
    finally:  # not `except`, which samedevice could take for a sign that the program expects its error
        if (error := sys.exc_info()[1]) is not None:
            program.with_suffix(".error").write_text(json.dumps([type(error).__name__, message_of(error)]))


def message_of(error):
    try:
        return str(error)
    except Exception:
        return "<unprintable>"


def main(modules, *programs):
    for module in filter(None, modules.split(",")):
        importlib.import_module(module)
    sys.path.append(os.getcwd())
    gc.freeze()  # or each fork's first collection would copy all of the framework's objects
    for program in map(Path, programs):
        process = multiprocessing.get_context("fork").Process(target=run_case, args=[program])
        process.start()
        process.join(PATIENCE_SECONDS)
        process.kill()
        process.join()
        program.with_suffix(".status").write_text(str(process.exitcode))


if __name__ == "__main__":
    main(*sys.argv[1:])
