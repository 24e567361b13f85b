def test_doctor_passes(project):
    outcome = project.samedevice("doctor")
    assert outcome.status == 0, outcome.stdout
    assert "ok     self-test: torch" in outcome.stdout


def test_doctor_says_what_to_do(project):
    outcome = project.samedevice(
        "doctor", env={"SAMEDEVICE_CACHE": str(project.folder / "empty"), "CXX": "missing++"}
    )
    assert outcome.status == 2
    assert "FAILED compiler" in outcome.stdout
    assert "set it to a C++ compiler" in outcome.stdout
    assert "Traceback" not in outcome.stderr
