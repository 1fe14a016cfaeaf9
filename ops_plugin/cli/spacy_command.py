"""`spacy cuda COMMAND ...`. spaCy imports this for every command, so it imports little until it runs."""

from contextlib import suppress

_COMMANDS = ("train", "pretrain", "evaluate", "apply", "benchmark")
_GPU_OPTIONS = ("--gpu-id", "-g")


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
        if "--help" not in arguments:
            try:
                _switch_to_plugin(arguments, device, precision)
            except (ValueError, RuntimeError) as error:
                typer.echo(f"Error: {error}", err=True)
                raise typer.Exit(1) from None
        typer.main.get_command(app)(arguments, prog_name=f"{context.find_root().info_name} cuda")


def _switch_to_plugin(arguments: list[str], device: str, precision: str | None) -> None:
    """Also changes the arguments into those that spaCy should see."""
    from ..acceleration import check_precision
    from ..activation import activate
    from ..callbacks import accelerate_every_pipeline

    check_precision(precision)
    gpu_id = _take_gpu_id(arguments)
    _refuse_misplaced_options(arguments)
    ops = activate(device, gpu_id)
    # Without the option, spaCy would say that it uses the CPU, and ignore training.gpu_allocator.
    if ops.device_type == "gpu":
        arguments += [_GPU_OPTIONS[0], str(ops.device_id)]
    accelerate_every_pipeline(precision)


def _refuse_misplaced_options(arguments: list[str]) -> None:
    for argument in arguments:
        option = argument.partition("=")[0]
        if option in ("--device", "--precision"):
            raise ValueError(f"{option} goes before the command: spacy cuda {option} ... {arguments[0]} ...")


def _take_gpu_id(arguments: list[str]) -> int | None:
    """Removes the option, which spaCy must not see if the work is to run elsewhere."""
    for i, argument in enumerate(arguments):
        for option in _GPU_OPTIONS:
            if argument.startswith(option):
                del arguments[i]
                value = argument.removeprefix(option).removeprefix("=") or "".join(arguments[i : i + 1])
                if not value.isdecimal():
                    raise ValueError(
                        f"{option} must be a card's number, not {value!r}. For the CPU, leave out `cuda`."
                    )
                if argument == option:
                    del arguments[i]
                return int(value)
    return None


# A spaCy whose command line is built another way has no `cuda` command, and its own commands still work.
with suppress(ImportError, AttributeError, TypeError):
    _add_command()
