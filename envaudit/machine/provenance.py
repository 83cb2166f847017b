"""What a reader learns about facts besides their values."""

from dataclasses import replace

from envaudit.model.snapshot import Environment


class Provenance:
    """Where facts came from, which are absent, and why others are unknown, by their dotted paths."""

    def __init__(self) -> None:
        self.origins: dict[str, str] = {}
        self.absent: list[str] = []
        self.unknown: dict[str, str] = {}

    def onto(self, environment: Environment) -> Environment:
        return replace(
            environment,
            origins={**environment.origins, **self.origins},
            absent=tuple(dict.fromkeys([*environment.absent, *self.absent])),
            unknown={**environment.unknown, **self.unknown},
        )
