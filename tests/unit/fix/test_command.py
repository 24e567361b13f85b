import pytest


@pytest.mark.parametrize("words", [[], ["missing.py"], ["--max-runs", "0", "-m", "json"]])
def test_wrong_usage(project, words):
    outcome = project.samedevice("fix", *words)
    assert outcome.status == 2
    assert "Traceback" not in outcome.stderr
