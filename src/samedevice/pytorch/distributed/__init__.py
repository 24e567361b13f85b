"""torch.distributed on virtual GPUs."""


def install() -> None:
    pass
