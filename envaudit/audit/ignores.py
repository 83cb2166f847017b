"""Names after `--ignore` that mean nothing to this envaudit."""

from envaudit.knowledge import Knowledge
from envaudit.model.errors import did_you_mean
from envaudit.model.report import Policy
from envaudit.rules.engine import all_rules


def unknown_ignores(policy: Policy, knowledge: Knowledge) -> list[str]:
    """A notice for each. They are no errors: they hide nothing, and one settings file may serve several versions."""
    ids = all_rules().keys() | {name for entry in knowledge.entries for name in (entry.id, entry.rule)}
    return [
        f"No rule or entry is called {name}{did_you_mean(name, ids, '.')}" for name in policy.ignore if name not in ids
    ]
