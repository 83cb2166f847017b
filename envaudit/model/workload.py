"""What the job is known to do, from `--uses` and `--code`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from envaudit.model.location import Location


@dataclass(frozen=True)
class Workload:
    """The features that the job uses. One that is not named is not known to be used, which is not "unused"."""

    uses: Mapping[str, tuple[Location, ...]] = field(default_factory=dict)
    """A feature (`compile`), a package (`flash-attn`) or a watched name (`torch.fft.rfft`, `.index_add_`), and the
    places in the code that use it."""
    possible: Mapping[str, tuple[Location, ...]] = field(default_factory=dict)
    """The same for what the code does only under a condition that reading it cannot settle. It raises no severity."""
    scripts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For a use that no file named to `--code` leads to: the scripts found in a folder that do. Empty where the
    folder has only one."""
    imports: Mapping[str, tuple[Location, ...]] = field(default_factory=dict)
    """What the code is certain to import from outside itself and the standard library, as dotted names, and where.
    `from transformers import Trainer` gives `transformers` and `transformers.Trainer`."""
    prepares_imports: bool = False
    """The code changes the search path or installs packages, so it may import what the environment lacks."""
    files_read: int = 0
    unread: Mapping[str, str] = field(default_factory=dict)
    """Files under `--code` that could not be read, and why."""
    skipped: Mapping[str, str] = field(default_factory=dict)
    """The same for those in a folder that are no part of the job, such as a template. They change no verdict."""
