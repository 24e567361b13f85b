"""The environment variables that samedevice reads or sets.

The two `sitecustomize.py` files, `samedevice.pth` and our `nvidia-smi` spell out the ones that they need,
since they run before anything of ours can be imported.
"""

PREFIX = "SAMEDEVICE_"

# Set by users.
CACHE = "SAMEDEVICE_CACHE"  # the folder of the compiled cores
COMPILER_FLAGS = "SAMEDEVICE_CXXFLAGS"
DEBUG = "SAMEDEVICE_DEBUG"

# Set by us, for child processes.
RUN_FOLDER = "SAMEDEVICE_SESSION"  # set but empty, it keeps a child out of the run
SETTINGS = "SAMEDEVICE_SETTINGS"
BOOT_FOLDER = "SAMEDEVICE_BOOT"  # for samedevice.pth, since shell scripts often replace PYTHONPATH
SUPPLIED = "SAMEDEVICE_SUPPLIED"  # the libraries, such as flash-attn, that a parent has been given
PYTHON = "SAMEDEVICE_PYTHON"  # the one that runs our `nvidia-smi`
TEST = "SAMEDEVICE_TEST"  # the test that is running
CELL = "SAMEDEVICE_CELL"  # a JSON file that describes the running cell, in `samedevice run notebook.ipynb`
TRIAL_FOLDER = "SAMEDEVICE_TRIAL"  # the edited copies that `samedevice fix` is trying
SELF_TEST = "SAMEDEVICE_SELF_TEST"  # this process is the self-test, and so must not start another
