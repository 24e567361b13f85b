"""Compare samedevice with the installed torch's own CUDA code, probe by probe. See docs/fidelity.md."""

import argparse
import re
import sys
import tempfile
from pathlib import Path

import tables

_STUB = [sys.executable, str(Path(__file__).with_name("stub_gpus.py")), sys.executable]
_VIRTUAL = [sys.executable, "-m", "samedevice", "run", "--gpus", "2"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", default="", help="subjects to probe, such as `^module/`")
    parser.add_argument(
        "--table", type=Path, metavar="FILE", help="keep CUDA's outcomes here, and reuse them"
    )
    parser.add_argument("--real", action="store_true", help="ask two real GPUs rather than the stub")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        table = options.table or Path(scratch, "cuda.jsonl")
        expected = tables.record([sys.executable] if options.real else _STUB, table, options.only)
        actual = tables.record(_VIRTUAL, Path(scratch, "virtual.jsonl"), options.only)
    expected = {key: row for key, row in expected.items() if re.search(options.only, row["op"])}
    return 0 if tables.compare(expected, actual) else 1


if __name__ == "__main__":
    sys.exit(main())
