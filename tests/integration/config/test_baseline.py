def test_run_fails_only_on_new_findings(project):
    old = "import torch\nx = torch.ones(2, device='cuda')\nx + torch.ones(2)\n"
    assert project.run(old, "--update-baseline").status == 0
    outcome = project.run("# moved\n" + old + "x * torch.zeros(2)\n")
    assert (outcome.status, outcome.report["suppressed"]) == (1, 1)
    assert [finding["stack"][-1]["line"] for finding in outcome.findings] == [5]
