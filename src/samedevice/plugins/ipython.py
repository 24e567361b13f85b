"""The IPython extension."""


def load(shell: object) -> None:
    raise NotImplementedError
