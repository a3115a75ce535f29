"""Each file in parts/ is one part: a function `main`, whose arguments are its options and which prints its tables."""

import importlib
import pkgutil
import sys

import typer

from benchmarks import parts

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.callback(help="Prints the tables of docs/benchmarks.md.")(lambda: None)
modules = {module.name.replace("_", "-"): module.name for module in pkgutil.iter_modules(parts.__path__)}
# Import only the requested part, so that the imports of other parts do not affect its timings.
for name in modules.keys() & set(sys.argv[1:2]) or modules:
    part = importlib.import_module(f"{parts.__name__}.{modules[name]}")
    app.command(name, help=part.__doc__)(part.main)
app(prog_name="python -m benchmarks")
