"""Jobs that would take days on a CPU reach their end, and a bug that waits late in each is found.

Each job calls `late(tensor)` where its bug would be. That does nothing in one run, and is a bug in the other.
"""

import textwrap

import pytest
from support.batch import QUICK, TORCH_AND_DYNAMO, TORCH_HEADER

pytestmark = pytest.mark.slow

PARTS = """
    import torch
    from torch import nn

    def network(width=1024):
        return nn.Sequential(nn.Linear(width, 4096), nn.GELU(), nn.Dropout(), nn.Linear(4096, 10)).cuda()

    def step(model, optimizer, x=None):
        x = torch.randn(512, 1024) if x is None else x
        loss = model(x.cuda()).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    class Pictures(torch.utils.data.Dataset):
        def __len__(self):
            return 3_000_000

        def __getitem__(self, index):
            return torch.rand(3, 160, 160), index % 10

    def train_in_another_file(model, optimizer, late):
        for number in range(1_000_000):
            loss = step(model, optimizer)
            if number == 765_432:
                late(loss)
"""
HEADER = f"{TORCH_HEADER}; import itertools, tqdm; from parts import *; "
HARMLESS = "late = lambda tensor: print('late')"
BUG = "late = lambda tensor: tensor.detach().numpy()"

JOBS = {
    "evaluation": """
        model = network()
        optimizer = torch.optim.AdamW(model.parameters())
        number = 0
        while True:
            loss = step(model, optimizer)
            if number > 0 and number % 2_000 == 0:
                late(loss)
            number += 1
            if number > 600_000:
                break
    """,
    "another_file": """
        model = network()
        train_in_another_file(model, torch.optim.SGD(model.parameters(), lr=0.1), late)
    """,
    "scheduler_that_counts_its_steps": """
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, epochs=300, steps_per_epoch=5_000)
        for epoch in tqdm.trange(300):
            for _ in itertools.islice(itertools.count(), 5_000):
                loss = step(model, optimizer)
                scheduler.step()
        assert scheduler.last_epoch == 1_500_000
        late(loss)
    """,
    "last_batch_of_a_loader_with_workers": """
        model = nn.Sequential(nn.Conv2d(3, 64, 7), nn.BatchNorm2d(64), nn.AdaptiveAvgPool2d(1)).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        loader = DataLoader(Pictures(), 256, shuffle=True, num_workers=2, pin_memory=True)
        for epoch in range(90):
            for number, (x, labels) in enumerate(tqdm.tqdm(loader)):
                assert len(x) == len(labels) == (256 if number < len(loader) - 1 else 192)
                loss = step(model, optimizer, x)
                if epoch == 89 and len(x) < 256:
                    late(loss)
    """,
    "two_loaders_in_a_zip": """
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        data = TensorDataset(torch.zeros(1, 1024).expand(1_000_000, 1024))
        for number, ((first,), (second,)) in enumerate(zip(DataLoader(data, 100), DataLoader(data, 50))):
            loss = step(model, optimizer, torch.cat([first, second]))
            if number == 9_000:
                late(loss)
    """,
    "cycle_of_a_loader": """
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        loader = DataLoader(torch.zeros(1, 1024).expand(100_000, 1024), 100)
        for number, x in zip(range(800_000), itertools.cycle(loader)):
            loss = step(model, optimizer, x)
            if number == 700_000:
                late(loss)
    """,
    "autocast_and_scaler": """
        model, scaler = network(), torch.amp.GradScaler()
        optimizer = torch.optim.AdamW(model.parameters())
        for number in range(100_000):
            with torch.autocast("cuda"):
                loss = F.cross_entropy(model(torch.randn(512, 1024).cuda()), torch.randint(10, (512,)).cuda())
            assert torch.isfinite(loss)
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
            scaler.step(optimizer)
            scaler.update()
        assert optimizer.state and scaler.get_scale() == 65536
        late(loss)
    """,
    "compiled": """
        model = torch.compile(network())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for number in range(100_000):
            loss = step(model, optimizer)
            if number >= 90_000:
                late(loss)
    """,
    "attention_with_dropout": """
        model = nn.TransformerEncoderLayer(1024, 16, dropout=0.1, batch_first=True).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for number in range(100_000):
            loss = step(model, optimizer, torch.randn(32, 4096, 1024))
        late(loss)
    """,
    "best_checkpoint_is_loaded_again": """
        model, best = network(), float("inf")
        optimizer = torch.optim.Adam(model.parameters())
        for epoch in range(1_000):
            loss = step(model, optimizer).item()
            if epoch >= 100 and loss < best:
                best = loss
                torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "best.pt")
        saved = torch.load("best.pt")
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        late(saved["model"]["0.weight"])
    """,
    "seven_billion_parameters_built_on_the_cpu": """
        import safetensors.torch
        model = nn.Sequential(*(nn.Linear(16_384, 16_384) for _ in range(26))).bfloat16().cuda()
        assert sum(parameter.numel() for parameter in model.parameters()) > 6.9e9
        optimizer = torch.optim.AdamW(model.parameters())
        for number in range(10_000):
            step(model, optimizer, torch.randn(8, 16_384, dtype=torch.bfloat16))
        assert torch.cuda.max_memory_allocated() > 4 * 2 * 6.9e9
        safetensors.torch.save_file(model.state_dict(), "model.safetensors")
        with safetensors.safe_open("model.safetensors", "pt") as saved:
            assert saved.get_slice("25.weight").get_shape() == [16_384, 16_384]
        late(model[-1].bias.float())
    """,
    "sampling": """
        embedding, head = nn.Embedding(50_000, 768).cuda(), nn.Linear(768, 50_000).cuda()
        tokens = torch.zeros(4, 1, dtype=torch.long, device="cuda")
        for _ in range(100_000):
            logits = head(embedding(tokens[:, -1]))
            logits[logits < logits.topk(50).values[:, [-1]]] = -float("inf")
            tokens = torch.cat([tokens, torch.multinomial(logits.softmax(-1), 1)], dim=1)
        late(tokens)
    """,
}


@pytest.fixture(scope="module")
def batch(run_batch):
    programs = {f"{name}_correct": f"{HARMLESS}\n{textwrap.dedent(job)}" for name, job in JOBS.items()}
    programs |= {f"{name}_with_bug": f"{BUG}\n{textwrap.dedent(job)}" for name, job in JOBS.items()}
    return run_batch(programs, *QUICK, header=HEADER, preload=TORCH_AND_DYNAMO, files={"parts.py": PARTS})


@pytest.mark.parametrize("name", JOBS)
def test_a_correct_job_reaches_its_end(batch, name):
    case = batch[f"{name}_correct"]
    case.assert_clean()
    assert "late" in case.stdout.split()


@pytest.mark.parametrize("name", JOBS)
def test_a_late_bug_is_found(batch, name):
    assert [finding["code"] for finding in batch[f"{name}_with_bug"].findings] == ["numpy-conversion"]
