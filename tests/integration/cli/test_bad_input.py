"""A wrong set-up gets one message and status 2."""

SWALLOWING = """
    try:
        import torch
    except BaseException:
        pass
    print("ran on")
"""


def test_no_compiler(project):
    outcome = project.run(SWALLOWING, env={"PATH": "", "CXX": "", "SAMEDEVICE_CACHE": "cache"})
    outcome.assert_refused("no C++ compiler")
    assert outcome.report["program_exit"] == 2


def test_unwritable_cache_with_enable(project):
    project.write("main.py", "\n    import samedevice; samedevice.enable()" + SWALLOWING)
    outcome = project.python("main.py", env={"SAMEDEVICE_CACHE": "main.py/cache"})
    outcome.assert_refused("set SAMEDEVICE_CACHE")


def test_enable_checks_its_argument(project):
    outcome = project.python("-c", "import samedevice; samedevice.enable(gpus=0)")
    assert "SetupError: the number of GPUs must be from 1 to 16, not 0" in outcome.stderr


def test_options_that_real_gpus_cannot_honour_are_pointed_out(project):
    outcome = project.run("pass", "--gpus", "real", "--memory", "1GiB")
    assert (outcome.status, [note["code"] for note in outcome.report["notes"]]) == (0, ["real-gpus"])
