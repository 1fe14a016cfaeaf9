"""`spacy cuda COMMAND ...`. spaCy imports this for every command, so it imports little until it runs."""

import gc
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typer.core import TyperOption

_COMMANDS = ("train", "pretrain", "evaluate", "apply", "benchmark", "find-threshold")
# What spaCy's commands take as `--gpu-id` for work that is not on a card.
_NO_CARD = -1


def _add_command() -> None:
    import typer
    from spacy.cli import app

    settings = {"allow_extra_args": True, "ignore_unknown_options": True, "allow_interspersed_args": False}

    # Typer reads this signature for every spaCy command. The older versions that spaCy allows would fail
    # on `Annotated` or `str | None`.
    @app.command("cuda", context_settings=settings)
    def cuda(
        context: typer.Context,
        command: str = typer.Argument(..., help=f"One of {', '.join(_COMMANDS)}, then its own arguments."),
        device: str = typer.Option("gpu", help="gpu, auto (else the CPU, with a warning) or emulator."),
        precision: str = typer.Option(
            None,
            help="tf32 for tensor cores, or float16 or bfloat16 for transformers too. "
            "Default: the config's, or float32.",
        ),
    ) -> None:
        """Run a spaCy command on thinc-cuda-ops, with no edit to any config."""
        if command not in _COMMANDS:
            raise typer.BadParameter(f"choose one of {', '.join(_COMMANDS)}, not {command!r}")
        arguments = [command, *context.args]
        _refuse_misplaced_options(arguments)
        # Typer builds these objects anew at each call, so spaCy's own commands see none of the changes.
        spacy_cli = typer.main.get_command(app)
        _default_to_first_card(spacy_cli)
        if "--help" not in arguments:
            _switch_at_gpu_option(spacy_cli, partial(_switch_to_plugin, device, precision))
        _default_to_pipelines_batch_size(spacy_cli)
        spacy_cli(arguments, prog_name=f"{context.find_root().info_name} cuda")


def _options_named(name: str, command: object) -> Iterator["TyperOption"]:
    """The options of a command, and of all the commands under it, that fill the parameter `name`."""
    yield from (option for option in getattr(command, "params", ()) if option.name == name)
    for subcommand in getattr(command, "commands", {}).values():
        yield from _options_named(name, subcommand)


def _default_to_first_card(spacy_cli: object) -> None:
    for option in _options_named("use_gpu", spacy_cli):
        option.default = None
        option.help = "The card's number. Default: the first. For the CPU, leave out `cuda`."


def _switch_at_gpu_option(spacy_cli: object, switch: Callable[[int | None], int]) -> None:
    """spaCy's own parser finds `--gpu-id`, in any spelling. The command gets what `switch` makes of it."""
    for option in _options_named("use_gpu", spacy_cli):
        # A fault of the device or the precision is then reported before any other argument is looked at.
        option.is_eager = True
        option.callback = lambda context, option, gpu_id: switch(gpu_id)


def _default_to_pipelines_batch_size(spacy_cli: object) -> None:
    """`apply` would take one text at a time, which leaves a card idle.

    Given None, `nlp.pipe` takes `nlp.batch_size`, which a pipeline's author has fitted to its model.
    """
    for option in _options_named("batch_size", spacy_cli):
        option.default = None
        option.help = "Texts per batch. Default: the pipeline's own batch size."


def _switch_to_plugin(device: str, precision: str | None, gpu_id: int | None) -> int:
    """Returns the `--gpu-id` that spaCy should see. Without a card's, it ignores training.gpu_allocator."""
    import typer

    from ..acceleration import check_precision
    from ..activation import activate
    from ..installation import accelerate_every_pipeline

    try:
        check_precision(precision)
        if gpu_id is not None and gpu_id < 0:
            raise ValueError(
                f"--gpu-id must be a card's number, not {gpu_id}. For the CPU, leave out `cuda`."
            )
        ops = activate(device, gpu_id)
    except (ValueError, RuntimeError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
    accelerate_every_pipeline(precision)
    # What has been imported stays until the command ends, so no collection need go through it again.
    gc.freeze()
    return ops.device_id if ops.device_type == "gpu" else _NO_CARD


def _refuse_misplaced_options(arguments: list[str]) -> None:
    import typer

    for argument in arguments:
        option = argument.partition("=")[0]
        if option in ("--device", "--precision"):
            raise typer.BadParameter(
                f"{option} goes before the command: spacy cuda {option} ... {arguments[0]} ..."
            )


# A spaCy whose command line is built another way has no `cuda` command, and its own commands still work.
with suppress(ImportError, AttributeError, TypeError):
    _add_command()
