"""The script behind `bin/nvidia-smi`. Python's options there leave samedevice off its path."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.normpath(os.path.join(os.path.abspath(__file__), "../../..")))

    from samedevice.nvml.smi import command

    sys.exit(command.main(sys.argv[1:]))
