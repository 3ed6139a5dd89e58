"""What the checks of a model, or of its saved vectors, report."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

type Status = Literal["pass", "finding", "fail", "not run"]


@dataclass(frozen=True)
class Finding:
    """The status "finding" is for something worth knowing, which good models also do."""

    name: str
    status: Status
    message: str
    figures: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.status:<8} {self.name:<16} {self.message}"


class Findings:
    """Findings in the order they were made, also found by name: `findings["hierarchy"]`."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self._by_name = {finding.name: finding for finding in findings}

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self if finding.status == "fail"]

    def __getitem__(self, name: str) -> Finding:
        return self._by_name[name]

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def __iter__(self) -> Iterator[Finding]:
        return iter(self._by_name.values())

    def __len__(self) -> int:
        return len(self._by_name)

    def __repr__(self) -> str:
        return "\n".join(map(str, self))


class ModelError(AssertionError):
    """A property does not hold. `inputs` is a small batch that shows it, if one can."""

    def __init__(self, name: str, message: str, inputs: list[Any] | None = None) -> None:
        super().__init__(name, message, inputs)
        self.name, self.message, self.inputs = name, message, inputs

    def __str__(self) -> str:
        shown = "" if self.inputs is None else f"\nSmallest failing input: {self.inputs!r:.2000}"
        return f"{self.name}: {self.message}{shown}"
