"""Says how much of a model is in the daemon."""

from dataclasses import dataclass

from torch import nn

from ._weight import SharedWeight

_NAMED = 3


@dataclass(frozen=True)
class Report:
    """The bytes of each parameter by its path, in the model's own types. A tied one counts once."""

    moved: dict[str, int]
    stayed: dict[str, int]

    @property
    def fraction_moved(self) -> float:
        moved = sum(self.moved.values())
        return moved / max(moved + sum(self.stayed.values()), 1)

    def __str__(self) -> str:
        moved, stayed = (sum(each.values()) / 2**20 for each in (self.moved, self.stayed))
        largest = sorted(self.stayed, key=self.stayed.__getitem__, reverse=True)[:_NAMED]
        return (
            f"{moved:,.1f} MiB of parameters ({self.fraction_moved:.1%}) are in the daemon, and"
            f" {stayed:,.1f} MiB in this process"
            + (f"; the largest here: {', '.join(largest)}" if largest else "")
        )


def report(model: nn.Module) -> Report:
    """Which parameters of a model are in the daemon now, and which in this process."""
    found = Report({}, {})
    for path, parameter in model.named_parameters():
        sizes = found.moved if isinstance(parameter, SharedWeight) else found.stayed
        sizes[path] = parameter.numel() * parameter.element_size()
    return found
