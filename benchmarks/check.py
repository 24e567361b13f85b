"""Time `samedevice check` on ten ordinary files, and on the whole of an installed package.

python benchmarks/check.py [PACKAGE]    # default: transformers
"""

import importlib.util
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path


def measure(title: str, paths: list[Path], repeats: int) -> None:
    """Print the median wall time and processor time of checking these files."""
    walls, processor = [], []
    for _ in range(repeats):
        start, used = time.perf_counter(), sum(os.times()[2:4])
        done = subprocess.run(
            [sys.executable, "-m", "samedevice", "check", *paths], capture_output=True, text=True
        )
        if done.returncode > 1:
            sys.exit(done.stderr)
        walls.append(time.perf_counter() - start)
        processor.append(sum(os.times()[2:4]) - used)
    lines = sum(path.read_bytes().count(b"\n") for path in paths)
    print(f"{title}: {len(paths):,} files, {lines:,} lines: ", end="")
    print(f"{statistics.median(walls):.2f} s, {statistics.median(processor):.2f} s of processor time")


def main() -> None:
    name = sys.argv[1] if len(sys.argv) > 1 else "transformers"
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        sys.exit(f"install {name} first")
    files = sorted(Path(spec.origin).parent.rglob("*.py"))
    using_torch = [file for file in files if b"import torch" in file.read_bytes()]
    using_torch.sort(key=lambda file: file.stat().st_size)
    middle = len(using_torch) // 2
    measure("the median files that import torch", using_torch[max(0, middle - 5) : middle + 5], repeats=5)
    measure(name, files, repeats=1)


if __name__ == "__main__":
    main()
