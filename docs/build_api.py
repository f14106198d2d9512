"""Writes docs/api.md from the public docstrings: `python docs/build_api.py`."""

import ast
import inspect
import textwrap
from importlib import import_module
from pathlib import Path
from typing import Any

import ptjax

PAGE = Path(__file__).with_name("api.md")


def signature(function: Any) -> str:
    """From the source, so that it reads the same under every version of every library."""
    node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    node.args.args = [each for each in node.args.args if each.arg not in ("self", "cls")]
    return f"({ast.unparse(node.args)})"


def written_here(value: Any) -> bool:
    return inspect.isfunction(value) and "ptjax" in Path(value.__code__.co_filename).parts[-3:-1]


def describe(name: str, value: Any) -> str:
    if not inspect.isclass(value):
        return f"{name}{signature(value)}\n\n{textwrap.indent(inspect.getdoc(value), '    ')}"
    fields = f"({', '.join(getattr(value, '__match_args__', ()))})"
    arguments = signature(value.__init__) if written_here(value.__init__) else fields
    parts = [f"class {name}{arguments}", textwrap.indent(inspect.getdoc(value), "    ")]
    members = {key: x for owner in value.__mro__[::-1] for key, x in vars(owner).items()}
    for key, member in members.items():
        getter = getattr(member, "fget", None) or getattr(member, "func", None)
        function = inspect.unwrap(getter or member)
        if written_here(function) and function.__doc__ and (key[0] != "_" or key == "__call__"):
            text = textwrap.indent(inspect.getdoc(function), "    ")
            parts.append(f".{key}{'' if getter else signature(function)}\n{text}")
    return "\n\n".join(parts)


def render() -> str:
    lines = ["# API reference", "`python docs/build_api.py` writes this page from the docstrings."]
    for package in (*ptjax._PUBLIC_MODULES, "numpyro"):
        module = import_module(f"ptjax.{package}")
        prefix = "ptjax.numpyro" if package == "numpyro" else "ptjax"
        lines.append(f"## {package.replace('_', ' ').title().replace('Numpyro', 'NumPyro')}")
        for name in module.__all__:
            text = describe(name, getattr(module, name))
            lines += [f"### `{prefix}.{name}`", f"````text\n{text}\n````"]
    plots = import_module("ptjax.empirical_bayes.plots")
    lines += ["## Plots of a shrink fit", "`fit.plot(kind, **options)` calls one of these."]
    for name, function in plots.KINDS.items():
        lines += [f"### `{name}`", f"````text\n{describe(name, function)}\n````"]
    return "\n\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
