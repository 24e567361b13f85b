"""Run each program in a fresh fork, so that they share one import of TensorFlow. Prints their statuses."""

import json
import multiprocessing
import runpy
import sys

import keras  # noqa: F401

statuses = {}
for program in sys.argv[1:]:
    options = {"run_name": "__main__"}
    worker = multiprocessing.get_context("fork").Process(
        target=runpy.run_path, args=[program], kwargs=options
    )
    worker.start()
    worker.join()
    statuses[program] = worker.exitcode
print(json.dumps(statuses))
