"""The commands, put together."""

import importlib
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from envaudit import __version__
from envaudit.cli.overwriting import sparing_inputs
from envaudit.model.errors import InputError

COMMANDS = ("check", "fix", "explain", "matrix", "collect", "diff", "fleet", "schema")
"""Each is a module here with a function `command`."""
_INSTEAD_OF_REPEATING = {
    "--driver": "for several, name each machine under [tool.envaudit.targets] or give a --target FILE for each",
    "--format": "check and fleet write more with --also FORMAT=FILE",
    "--output": "check and fleet write more with --also FORMAT=FILE",
}


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"envaudit {__version__}")
        raise typer.Exit


def _top(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Tell, before training starts, which known errors a GPU environment will hit, why, and how to fix them."""


def build_app(only: str | None = None) -> typer.Typer:
    """With every command, or with one, which saves importing the others and building their options."""
    app = typer.Typer(
        name="envaudit",
        no_args_is_help=True,
        add_completion=only is None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_top)
    for name in [only] if only else COMMANDS:
        app.command(name, cls=_Command)(importlib.import_module(f"{__package__}.{name}").command)
    return app


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """typer keeps only an option's last value, and takes an empty one. Either would audit less than was meant."""
        values, _, given = self.make_parser(ctx).parse_args(list(args))
        wants_help = any(each.is_eager for each in given)
        if not wants_help and not ctx.resilient_parsing:
            for option in [each for each in given if isinstance(each, TyperOption)]:
                name, value = option.opts[0], values[option.name or ""]
                if isinstance(value, str) and given.count(option) > 1:
                    raise InputError(f"{name} takes one value: {_INSTEAD_OF_REPEATING.get(name, 'run once for each')}")
                if "" in (value if isinstance(value, list) else [value]):
                    raise InputError(f"{name} was given an empty value")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        """No output may replace a file that the command reads."""
        files = [ctx.params.get("output"), *(text.partition("=")[2] for text in ctx.params.get("also") or ())]
        with sparing_inputs(Path(file) for file in files if file and str(file) != "-"):
            return super().invoke(ctx)
