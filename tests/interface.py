"""pbnn's public interface as plain data. `python -m tests.interface` prints it, for a release."""

import dataclasses
import inspect
import json

import typer

import pbnn
from pbnn._cli import app

SUBMODULES = ("botorch", "datasets", "inference", "models", "plot", "sklearn")
# Beside its settings, all that a likelihood promises. Its docstring reserves the rest.
LIKELIHOOD_MEMBERS = {"outputs", "distribution", "information", "target_kind"}


def public_names():
    modules = [pbnn, *(getattr(pbnn, name) for name in SUBMODULES)]
    return {f"{one.__name__}.{name}": getattr(one, name) for one in modules for name in one.__all__}


def parameters(function):
    """Each as "name", with "=" if it has a default, after a "*" if it must be given by name."""
    return [
        "*" * (one.kind is one.KEYWORD_ONLY) + one.name + "=" * (one.default is not one.empty)
        for one in inspect.signature(function).parameters.values()
    ]


def members(owner):
    ours = [cls for cls in owner.__mro__ if cls.__module__.startswith("pbnn")]
    names = {name for cls in ours for name in [*vars(cls), *inspect.get_annotations(cls)]}
    if issubclass(owner, pbnn.Likelihood):
        settings = dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ()
        names &= LIKELIHOOD_MEMBERS | {one.name for one in settings}
    for name in sorted(name for name in names if not name.startswith("_")):
        member = getattr(owner, name, None)
        yield name, parameters(member) if inspect.isroutine(member) and callable(member) else []


def interface():
    found = {}
    for path, value in public_names().items():
        is_exception = inspect.isclass(value) and issubclass(value, Exception)
        is_result = value in (pbnn.Posterior, pbnn.Predictive)  # which only pbnn constructs
        found[path] = [] if is_exception or is_result else parameters(value)
        if inspect.isclass(value):
            found |= {f"{path}.{member}": call for member, call in members(value)}
    for name, command in typer.main.get_command(app).commands.items():
        found[f"pbnn {name}"] = [
            "*" * flag.startswith("-") + flag + "=" * (not option.required)
            for option in command.params
            for flag in option.opts + option.secondary_opts
        ]
    return found


if __name__ == "__main__":
    lines = [f"  {json.dumps(name)}: {json.dumps(call)}" for name, call in interface().items()]
    print("{\n" + ",\n".join(lines) + "\n}")
