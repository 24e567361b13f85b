def test_races_and_near_misses(run_programs):
    programs = run_programs("races", "--gpus", "2")
    assert programs.errors() == {}
    programs.assert_findings_as_marked()
    assert programs.outcome.status == 1
    assert programs.finding("source_overwritten")["count"] == 2
    assert "from cuda:1" in programs.finding("read_after_a_wait_for_another_gpu")["message"]


def test_an_array_that_lives_to_the_end_without_a_wait(project):
    outcome = project.run("""
        import torch
        scores = torch.ones(3, device="cuda").to("cpu", non_blocking=True)
        array = scores.numpy()
        print(array)
    """)
    (finding,) = outcome.findings
    assert (finding["code"], finding["cause"]["line"], finding["stack"][-1]["line"]) == (
        "read-during-copy",
        2,
        3,
    )
    assert outcome.stdout == "[1. 1. 1.]\n"
