"""`python -m ops_plugin`: runs a script or a module as Python would, with its pipelines accelerated."""

import argparse
import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType

from .choices import DEVICES, PRECISIONS
from .installation import install_on_import


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m ops_plugin",
        usage="%(prog)s [--device D] [--precision P] (SCRIPT | -m MODULE) [ARGS]",
        description="Run a Python program, and accelerate every spaCy pipeline that it loads or builds.",
        allow_abbrev=False,
    )
    parser.add_argument("--device", choices=DEVICES, default="auto", help="auto is the GPU, or else the CPU")
    parser.add_argument("--precision", choices=PRECISIONS, help="the default is float32")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    parser.add_argument("argv", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.argv:
        parser.error("name a script, or -m and a module")
    if not options.is_module and not os.path.exists(options.argv[0]):
        parser.error(f"there is no file {options.argv[0]!r}")
    return options


def _run(program: str, is_module: bool) -> None:
    """runpy's public functions take `__main__` away when they return, though threads may still need it."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    # The interpreter itself calls this function for -m, and for a folder or a zip file.
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]
    if is_module:
        return run_module(program)
    path = os.path.abspath(program)
    # Unless it was given -P or -I, Python has put the current folder first, where the program's belongs.
    has_first_folder = not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))
    if pkgutil.get_importer(path):
        sys.path[:has_first_folder] = [path]
        return run_module("__main__", alter_argv=False)
    if has_first_folder:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    loader = SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(loader.get_data(path), path, "exec"), vars(main))


def _leave_out_of_traceback(error: BaseException) -> None:
    """Makes Python's report of this error start where the program does."""
    report, start = sys.excepthook, error.__traceback__
    while start and start.tb_frame.f_globals is globals():
        start = start.tb_next

    def report_from_start(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        sys.excepthook = report
        report(kind, error.with_traceback(start), start)

    sys.excepthook = report_from_start


def main() -> None:
    options = _parse_arguments()
    install_on_import(options.device, options.precision)
    sys.argv = options.argv
    try:
        _run(sys.argv[0], options.is_module)
    except (Exception, KeyboardInterrupt) as error:
        _leave_out_of_traceback(error)
        raise


if __name__ == "__main__":
    main()
