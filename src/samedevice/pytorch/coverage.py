"""Which of the user's lines handled tensors, and which of those met a GPU tensor."""


def start() -> None:
    raise NotImplementedError
