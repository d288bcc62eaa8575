"""What the manual shows, as plain data. `python -m tests.interface` prints it, for a release."""

import inspect
import json
import re

import typer

import pbnn
from pbnn._cli import app
from tests.cases import ROOT

SUBMODULES = ("botorch", "datasets", "inference", "models", "plot", "sklearn")
# Members that the manual shows in its text, and the reference gives no entry.
IN_THE_TEXT = {
    "BNN": ["likelihood", "network"],
    "Diagnostics": ["advice", "details", "divergences", "max_rhat", "min_ess", "verdict"],
    "Likelihood": ["outputs", "parameters", "target_kind"],
    "BNNClassifier": ["fit", "predict"],
    "BNNRegressor": ["fit", "predict"],
}


def public_names():
    modules = [pbnn, *(getattr(pbnn, name) for name in SUBMODULES)]
    return {f"{one.__name__}.{name}": getattr(one, name) for one in modules for name in one.__all__}


def parameters(function):
    """Each as "name", with "=" if it may be left out, after a "*" if it must be given by name."""
    return [
        "*" * (one.kind in (one.KEYWORD_ONLY, one.VAR_KEYWORD))
        + one.name
        + "=" * (one.default is not one.empty or one.kind is one.VAR_KEYWORD)
        for one in inspect.signature(function).parameters.values()
    ]


def members(owner, options):
    """Those that the reference's `options` list, or all for "null", and those in the text."""
    ours = [cls for cls in owner.__mro__ if cls.__module__.startswith("pbnn")]
    present = {name for cls in ours for name in [*vars(cls), *inspect.get_annotations(cls)]}
    shown = {*re.findall(r"\w+", "".join(re.findall(r"members: \[(.*?)\]", options)))}
    shown |= {*IN_THE_TEXT.get(owner.__name__, ())}
    if issubclass(owner, pbnn.Method):
        shown.add("run")
    if "members: null" in options:
        shown |= {name for name in present if not name.startswith("_")}
    for name in sorted(shown & present):
        member = getattr(owner, name, None)
        yield name, parameters(member) if inspect.isroutine(member) and callable(member) else []


def interface():
    found, values = {}, public_names()
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    for path, options in sorted(re.findall(r"^::: (.+)((?:\n +.+)*)", reference, re.MULTILINE)):
        value = values[path]
        is_exception = inspect.isclass(value) and issubclass(value, Exception)
        is_result = value in (pbnn.Posterior, pbnn.Predictive)  # which only pbnn constructs
        found[path] = [] if is_exception or is_result else parameters(value)
        if inspect.isclass(value):
            found |= {f"{path}.{member}": call for member, call in members(value, options)}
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
