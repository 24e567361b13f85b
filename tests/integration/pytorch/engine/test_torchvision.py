import pytest
from support.requirements import needs


@pytest.mark.cuda_wheel  # PyPI's torchvision does not import beside torch's CPU wheel
@needs("torchvision")
def test_torchvisions_operators(project):
    outcome = project.run("""
        import torch
        from torch.testing import assert_close
        from torchvision import ops

        boxes, image = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 5], [5, 5, 8, 8]]), torch.rand(1, 2, 9, 9)
        assert ops.nms(boxes.cuda(), torch.tensor([3.0, 2, 1]).cuda(), 0.5).tolist() == [0, 2]
        on_gpu = image.cuda().requires_grad_()
        pooled = ops.roi_align(on_gpu, [boxes.cuda()], 2)
        pooled.sum().backward()
        assert_close(pooled.cpu(), ops.roi_align(image, [boxes], 2))
        assert on_gpu.grad.is_cuda
    """)
    outcome.assert_clean()
