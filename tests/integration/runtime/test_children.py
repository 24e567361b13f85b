"""A program's children are part of its run, however they are started."""

import sys
import sysconfig
from pathlib import Path

from support.project import failing_functions


def test_children_inherit_the_gpus(project):
    project.write(
        "main.py",
        """
        import multiprocessing, subprocess, sys
        import torch, bugs

        if __name__ == "__main__":
            for method, target in (("spawn", bugs.spawned), ("forkserver", bugs.served)):
                worker = multiprocessing.get_context(method).Process(target=target)
                worker.start()
                worker.join()
            program = "import torch, bugs; print(torch.cuda.device_count()); bugs.subprocess()"
            subprocess.run([sys.executable, "-c", program], env={"OMP_NUM_THREADS": "1"})
            next(iter(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=bugs.loader)))
        """,
    )
    outcome = project.reporting(
        "run", "--gpus", "2", "--", "sh", "-c", '"$0" main.py; exit 0', sys.executable
    )
    assert outcome.stdout == "2\n"
    assert failing_functions(outcome.findings) == ["spawned", "served", "subprocess", "loader"]
    assert (outcome.status, outcome.report["program_exit"]) == (1, 0)


def test_shell_script_that_replaces_pythonpath(project):
    assert Path(sysconfig.get_path("purelib"), "samedevice.pth").exists(), "samedevice is not installed"
    program = "import sys; print('samedevice.plugins.startup' in sys.modules)"
    script = 'PYTHONPATH=. "$0" -c "$1"; SAMEDEVICE_SESSION= "$0" -c "$1"'
    assert (
        project.samedevice("run", "--", "sh", "-c", script, sys.executable, program).stdout == "True\nFalse\n"
    )
