"""What the program is doing, as far as a loop needs to know. A framework supplies the facts."""

from typing import NamedTuple


class Effort(NamedTuple):
    """Running counts of what this thread has done."""

    model_calls: int = 0
    optimizer_steps: int = 0
    backward_calls: int = 0
    gpu_products: int = 0

    def since(self, earlier: "Effort") -> "Effort":
        return Effort(*(now - before for now, before in zip(self, earlier, strict=True)))


class Memory(NamedTuple):
    """The bytes of the GPU that this process uses most."""

    peak: int = 0
    capacity: int = 0


class Framework:
    """The answers for a program that has imported no framework, and so has no loop worth shortening."""

    def effort(self) -> Effort:
        return Effort()

    def operators_run(self) -> int:
        """A running count, which stands for the time that rounds cost, and is the same in every run."""
        return 0

    def collectives_run(self) -> int:
        return 0

    def allocated(self) -> int:
        """The bytes in use on all GPUs."""
        return 0

    def memory(self) -> Memory:
        return Memory()

    def is_inside_model(self) -> bool:
        return False

    def extent(self, value: object) -> int | None:
        """The number of elements, if this is a tensor."""
        return None

    def mark_incomplete(self, value: object) -> None:
        """If this is a tensor, note that skipped rounds would have written to it."""

    def has_computed_everything(self) -> bool:
        """Whether no result has been a placeholder so far."""
        return False

    def has_revealed_placeholders(self) -> bool:
        """Whether the program has read a number or a size that was made up."""
        return False

    def agree(self, site: str, round_: int) -> int:
        """The earliest round that any rank wants this loop to run next."""
        return round_


framework = Framework()
