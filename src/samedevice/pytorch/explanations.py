"""A line of ours beneath one of CUDA's messages. It is apart from `messages`, which is slow to load."""

PREFIX = "samedevice: "


def explained(message: str, explanation: str) -> str:
    """PyTorch's message with a line of ours, for where its own words do not say that a GPU is the reason."""
    return f"{message}\n{PREFIX}{explanation}"
