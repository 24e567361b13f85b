"""Compile the missing cores side by side. Otherwise one test worker compiles while the others wait."""

import importlib.util
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

# A framework, and a program that compiles one of its cores. The slowest come first.
BUILDS = [
    ("torch", "import samedevice.pytorch.engine.core"),
    ("torch", "import samedevice.pytorch.cuda.collectives.core"),
    ("tensorflow", "from samedevice.tensorflow.engine import interface; interface.load_core()"),
    ("torch", "import samedevice.pytorch.quick.core"),
    ("torch", "import samedevice.pytorch.tracking.core"),
    ("torch", "import samedevice.pytorch.observe.core"),
    ("torch", "import samedevice.pytorch.lift.core"),
]


def build(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{program}\n{done.stderr}")


if __name__ == "__main__":
    print("Compiling the cores that the cache lacks...", flush=True)
    programs = [program for framework, program in BUILDS if importlib.util.find_spec(framework)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(build, programs))
