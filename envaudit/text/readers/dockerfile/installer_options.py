"""The words after `pip install`, `uv add` or `conda install`, as options and operands."""

import re
from collections.abc import Iterator

_TAKES_A_VALUE = re.compile(
    r"-[ifrcetpnC]|--(?:(?:extra-)?index(?:-url)?|default-index|find-links|requirements?|constraints?|editable|target"
    r"|prefix|root|python|trusted-host|timeout|retries|cache-dir|(?:no|only)-binary|index-strategy|upgrade-strategy"
    r"|torch-backend|config-settings?|proxy|cert|channel|name|file|progress-bar|default-timeout|link-mode"
    r"|root-user-action|platform|python-version|python-platform|src|log|group|extra|overrides?|exclude-newer|solver"
    r"|use-feature|use-deprecated|global-option|install-option|no-build-isolation-package|resolution|prerelease)"
)


def split_options(words: list[tuple[str, int]]) -> Iterator[tuple[str, str, int]]:
    """Each option that has a value, and each operand under the option "", with its line."""
    remaining = iter(words)
    for word, line in remaining:
        option, equals, value = word.partition("=")
        if redirection := re.match(r"\d?(?:>>?|<<?-?)(.*)", word):
            if not redirection[1]:
                next(remaining, None)
        elif word.startswith("#"):
            return
        elif not word.startswith("-"):
            yield "", word, line
        elif re.fullmatch(r"-[rc]\S*\.\w+", word):
            yield word[:2], word[2:], line
        elif re.fullmatch(r"-[qUv]+[re]", word):
            yield f"-{word[-1]}", next(remaining, ("", line))[0], line
        elif _TAKES_A_VALUE.fullmatch(option):
            yield option, value if equals else next(remaining, ("", line))[0], line
