"""Describes the public surface of the installed package, and says where one breaks an earlier one."""

import inspect
from importlib.metadata import distribution

import spacy.cli
import typer

import ops_plugin
from ops_plugin import ray_data

PROJECT = "thinc-cuda-ops"
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def parameters_of(function):
    return [
        {
            "name": parameter.name,
            "kind": parameter.kind.name,
            "default": None if parameter.default is parameter.empty else repr(parameter.default),
        }
        for parameter in inspect.signature(function).parameters.values()
    ]


def own_methods(cls):
    """The public methods that this project defines. What a class inherits from thinc is thinc's promise."""
    methods = inspect.getmembers(cls, inspect.isfunction)
    return {name: f for name, f in methods if name[0] != "_" and f.__module__.startswith("ops_plugin")}


def signatures():
    public = {f"ops_plugin.{name}": getattr(ops_plugin, name) for name in ops_plugin.__all__}
    public |= {f"ops_plugin.ray_data.{name}": getattr(ray_data, name) for name in ray_data.__all__}
    for entry in distribution(PROJECT).entry_points:
        if callable(loaded := entry.load()):
            public[f"{entry.group}:{entry.name}"] = loaded
    for name, value in list(public.items()):
        if inspect.isclass(value):
            public |= {f"{name}.{method}": function for method, function in own_methods(value).items()}
            # A class that thinc wrote in Cython has no signature to read.
            if not inspect.isfunction(value.__init__):
                del public[name]
    return {name: parameters_of(function) for name, function in public.items()}


def flags_of(command):
    """In the form of a signature: arguments by their place, and each spelling of an option by its name."""
    found = []
    for parameter in command.params:
        default = None if parameter.required else repr(parameter.default)
        if parameter.param_type_name == "argument":
            found.append({"name": parameter.name, "kind": POSITIONAL[0], "default": default})
        else:
            kind = "FLAG" if parameter.is_flag else "OPTION"
            found += [{"name": spelling, "kind": kind, "default": default} for spelling in parameter.opts]
    return found


def commands():
    from ops_plugin.cli.app import app
    from ops_plugin.cli.spacy_command import _COMMANDS

    found = {f"cuda-ops {name}": flags_of(c) for name, c in typer.main.get_command(app).commands.items()}
    found["spacy cuda"] = flags_of(typer.main.get_command(spacy.cli.app).commands["cuda"])
    return found | {f"spacy cuda {name}": [] for name in _COMMANDS}


def names():
    project = distribution(PROJECT)
    found = [f"{entry.group}:{entry.name}" for entry in project.entry_points]
    found += [f"extra:{extra}" for extra in project.metadata.get_all("Provides-Extra")]
    found += [f"get_ops:{entry.load().name}" for entry in project.entry_points.select(group="thinc_ops")]
    return {name: [] for name in found}


def describe():
    """Each public name, with what can be passed to it."""
    return names() | signatures() | commands()


def breaks(released, current):
    """Each way in which a call that was right for the released surface is wrong for the current one."""
    for name, old in released.items():
        if name not in current:
            yield f"{name} is gone"
            continue
        new = current[name]
        yield from (f"{name}: {each['name']} is gone or has changed" for each in old if each not in new)
        old_order, new_order = ([p["name"] for p in each if p["kind"] in POSITIONAL] for each in (old, new))
        if new_order[: len(old_order)] != old_order:
            yield f"{name}: the order of the arguments has changed"
        for each in new:
            if each not in old and each["default"] is None and not each["kind"].startswith("VAR_"):
                yield f"{name}: {each['name']} is new, and has no default"
