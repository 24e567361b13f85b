"""On a job that is small enough to run in full, a quick run has the same findings, errors and peak."""

import pytest
from support.batch import QUICK, TORCH_AND_DYNAMO, TORCH_HEADER
from support.project import failing_place

pytestmark = pytest.mark.slow

PARTS = """
    import torch
    from torch import nn

    def train(model, make_input, steps=20, dtype=None):
        optimizer = torch.optim.AdamW(model.cuda().parameters())
        for step in range(steps):
            with torch.autocast("cuda", dtype, enabled=bool(dtype)):
                result = model(make_input().cuda())
                loss = (result[0] if isinstance(result, tuple) else result).float().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
"""
HEADER = f"{TORCH_HEADER}; from parts import train"
ENDING = "print(torch.cuda.max_memory_allocated())"

JOBS = {
    "convolutions": """
        model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.MaxPool2d(2), nn.Conv2d(32, 8, 3))
        train(model.to(memory_format=torch.channels_last), lambda: torch.randn(8, 3, 64, 64))
    """,
    "transformer_under_autocast": """
        model = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
        train(model, lambda: torch.randn(8, 128, 128), steps=10, dtype=torch.bfloat16)
    """,
    "recurrent": """
        model = nn.Sequential(nn.Embedding(5_000, 64), nn.LSTM(64, 128))
        train(model, lambda: torch.randint(5_000, (20, 64)))
    """,
    "results_that_are_kept": """
        model, kept = nn.Linear(300, 300).cuda(), []
        for step in range(200):
            kept.append(model(torch.randn(300, 300).cuda()).relu())
    """,
    "evaluation_with_larger_batches": """
        model = nn.Linear(300, 300).cuda()
        for step in range(500):
            model(torch.randn(10, 300).cuda()).sum().backward()
            if step % 200 == 199:
                model(torch.randn(5_000, 300).cuda())
    """,
    "a_small_job_that_checks_its_numbers": """
        model, x = nn.Linear(2, 1).cuda(), torch.rand(16, 2).cuda()
        optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
        for step in range(500):
            optimizer.zero_grad()
            loss = F.mse_loss(model(x), x.sum(1, keepdim=True))
            loss.backward()
            optimizer.step()
        assert loss < 1e-4
    """,
    "three_bugs": """
        model = nn.Linear(300, 300).cuda()
        for step in range(100):
            result = model(torch.randn(300, 300).cuda())
            if step % 40 == 39:
                result = result + torch.ones(300, 300)
            if step > 90:
                result.detach().numpy()
        model(torch.randn(300, 300))
    """,
    "an_operator_that_cuda_lacks": """
        counts = torch.ones(300, 300, dtype=torch.long, device="cuda")
        counts @ counts
    """,
    "a_label_out_of_range": """
        scores = nn.Linear(300, 1_000).cuda()(torch.randn(300, 300).cuda())
        F.cross_entropy(scores, torch.full([300], 1_000).cuda())
    """,
    "shapes_that_do_not_fit": """
        nn.Linear(300, 300).cuda()(torch.randn(300, 301).cuda())
    """,
    "dtypes_that_do_not_fit": """
        nn.Linear(300, 300).cuda()(torch.randn(300, 300).cuda().double())
    """,
    "a_layout_that_has_no_view": """
        images = torch.randn(8, 16, 32, 32).cuda().to(memory_format=torch.channels_last)
        nn.Conv2d(16, 16, 3).cuda()(images).view(8, -1)
    """,
}
WITH_FINDINGS = {"three_bugs", "an_operator_that_cuda_lacks", "a_label_out_of_range"}


@pytest.fixture(scope="module")
def batches(run_batch):
    programs = {name: f"{job}    {ENDING}" for name, job in JOBS.items()}
    options = {"header": HEADER, "preload": TORCH_AND_DYNAMO, "files": {"parts.py": PARTS}}
    return [run_batch(programs, "--keep-going", *flags, **options) for flags in ((), QUICK)]


def findings_of(case):
    return [
        (finding["code"], failing_place(finding)["line"], finding["cause"] and finding["cause"]["line"])
        for finding in case.findings
    ]


@pytest.mark.parametrize("name", JOBS)
def test_the_findings_and_errors_are_the_same(batches, name):
    full, quick = (batch[name] for batch in batches)
    assert bool(full.findings) == (name in WITH_FINDINGS)
    assert (findings_of(quick), quick.error) == (findings_of(full), full.error)


@pytest.mark.parametrize("name", list(JOBS)[:7])
def test_the_peak_is_the_same(batches, name):
    full, quick = (int(batch[name].stdout) for batch in batches)
    assert quick == pytest.approx(full, rel=0.01)


def test_much_was_left_out(batches):
    full, quick = (batch.outcome.report for batch in batches)
    assert quick["quick"]["placeholders"] > 100
    assert quick["device_ops"] < 0.6 * full["device_ops"]
