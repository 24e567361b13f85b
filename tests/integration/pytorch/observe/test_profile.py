NOTES = ("repeated-upload", "wait-in-loop", "model-on-cpu", "memory-growth")
COSTS = ("to_gpu_bytes", "to_cpu_bytes", "between_gpus_bytes", "waits")


def test_profile(run_programs):
    programs = run_programs("profile", "--gpus", "2", "--profile")
    assert programs.errors() == {}
    programs.outcome.assert_clean()
    report = programs.outcome.report
    assert {(note["code"], note["place"]["line"]) for note in report["notes"]} == programs.marked(*NOTES)

    profile = report["profile"]
    costs = {row["line"]: [row[cost] for cost in COSTS] for row in profile["lines"]}
    expected = {
        "up": [4000, 0, 0, 1],
        "across": [0, 0, 4000, 0],
        "down": [0, 40, 0, 0],
        "wait": [0, 0, 0, 1],
        "gradient": [0, 400, 0, 1],
        "wait-in-loop": [0, 0, 0, 60],
    }
    assert {mark: costs[line] for mark, line in programs.marked(*expected)} == expected

    first, second = profile["gpus"]
    assert second["peak_bytes"] == 2**25
    assert 100 < len(first["timeline"]) <= 768
    operators = [count for count, _ in first["timeline"]]
    assert operators == sorted(operators)
    assert operators[-1] == report["device_ops"]
