"""What is computed from a placeholder is harmless, and what a program acts on is exact."""

import pytest
from support.batch import QUICK, TORCH_HEADER

HEADER = f"{TORCH_HEADER}; x = nn.Linear(1024, 2048).cuda()(torch.randn(4096, 1024, device='cuda')).detach()"

PROGRAMS = {
    "small_results_are_exact": """
        assert (torch.eye(3).cuda() @ torch.arange(3.0).cuda()).tolist() == [0, 1, 2]
    """,
    "large_integers_are_exact": """
        tokens = torch.arange(3_000_000, device="cuda")
        assert (tokens % 3 == 0).sum().item() == 1_000_000
        assert tokens[torch.randperm(len(tokens))].sum() == tokens.sum()
    """,
    "labels_made_from_data_are_exact": """
        data = torch.linspace(-1, 1, 200_000)
        assert (data > 0).sum().item() == 100_000
    """,
    "a_loss_is_finite": """
        for loss in (x.mean(), x.log().sum(), x.sqrt().std(), (1 / x).norm(), x.half().square().sum()):
            assert torch.isfinite(loss)
        assert torch.isfinite(x).all() and not torch.isnan(x).any()
    """,
    "an_index_is_in_range": """
        nn.Embedding(2048, 4).cuda()(x.argmax(1))
        x.gather(1, x.topk(5).indices)
    """,
    "probabilities_sum_to_one": """
        probabilities = x[:8].softmax(1)
        torch.testing.assert_close(probabilities.sum(1).cpu(), torch.ones(8))
        np.random.choice(2048, p=probabilities[0].cpu().numpy())
        torch.distributions.Categorical(x).sample()
        torch.distributions.Normal(x, x).log_prob(x)
    """,
    "a_matrix_can_be_factored": """
        torch.linalg.cholesky(x[:64, :64] @ x[:64, :64].T)
        torch.linalg.inv(x[:8, :8])
    """,
    "a_mask_selects_the_same_from_each_tensor": """
        mask = x[:, 0] > 0.5
        assert 0 < len(x[mask]) == len(torch.arange(4096).cuda()[mask]) == mask.sum()
    """,
    "a_view_shares_its_memory": """
        x[0, :3] = torch.tensor([1.0, 2.0, 3.0])
        assert x.T[:3, 0].tolist() == [1, 2, 3]
    """,
    "a_huge_tensor_takes_no_memory": """
        weights = torch.randint(-8, 8, (2**17, 2**17), dtype=torch.int8, device="cuda")
        mask = torch.ones(2**17, 2**17, dtype=torch.bool, device="cuda").triu_()
        torch.zeros(2**33, device="cuda").add_(1)
        resident_pages = int(open("/proc/self/statm").read().split()[1])
        assert resident_pages < 2**19
    """,
}


@pytest.fixture(scope="module")
def batch(run_batch):
    return run_batch(PROGRAMS, *QUICK, header=HEADER)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_is_not_disturbed(batch, name):
    batch[name].assert_clean()
