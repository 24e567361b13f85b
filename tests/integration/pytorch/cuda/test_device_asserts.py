def test_device_side_asserts(run_programs):
    programs = run_programs("asserts")
    programs.assert_findings_as_marked()
    assert len(programs.errors()) == len(programs.outcome.findings)
    for function, (_, text) in programs.errors().items():
        assert text.startswith("CUDA error: device-side assert triggered")
        value = {
            "negative_index_select": "index -1 ",
            "logits_for_probabilities": "input 1.25 ",
            "bernoulli": "probability 1.25 ",
            "sampling_from_nan": "`nan`",
        }.get(function, " 12 ")
        assert value in programs.finding(function)["message"]
    embedding = programs.finding("embedding")
    assert embedding["message"].endswith("dimension 0 of shape [10, 2]: it must be from 0 to 9")
    assert embedding["remarks"][0]["text"] == "2 of the 4 values are out of range"


def test_stale_optimizers(run_programs):
    programs = run_programs("optimizers", "--gpus", "2")
    assert programs.errors() == {}
    assert programs.outcome.report["notes"] == []
    programs.assert_findings_as_marked()
