import os
import tempfile
from pathlib import Path
from typing import Annotated

import msgspec
import typer

app = typer.Typer()

COLORS = {"ok": "green", "note": "yellow", "skipped": "yellow", "fault": "red"}


@app.command()
def doctor(as_json: Annotated[bool, typer.Option("--json", help="Print JSON only.")] = False) -> None:
    """Check the device, database, broker, workers and disk. Exits with 1 if one is at fault."""
    from webapp.core.bootstrap import setup_django

    setup_django()
    from webapp.jobs.diagnosis import run_diagnostics

    findings = run_diagnostics()
    if as_json:
        print(msgspec.json.encode(findings).decode())
    else:
        for component, finding in findings.items():
            typer.echo(f"{component:9}{typer.style(f'{finding.state:6}', fg=COLORS[finding.state])}{finding.detail}")
    raise typer.Exit(any(finding.state == "fault" for finding in findings.values()))


@app.command()
def selftest(
    device: Annotated[str, typer.Option(help="cuda, cuda:N or cpu.")] = "cuda",
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a value of every recipe.")
    ] = None,
    images: Annotated[int, typer.Option(min=20, max=5000, help="How many synthetic images to make.")] = 480,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object for each check.")] = False,
) -> None:
    """Check and time training and detection on a GPU, in under eight minutes. Exits with 1 on a fault."""
    from detector.recipe import parse_assignments
    from detector.selftest import SelfTest

    has_fault = False
    with tempfile.TemporaryDirectory(prefix="immlab-") as directory:
        # Use a temporary cache, because no later run can reuse the features of random backbones.
        os.environ["IMMLAB_CACHE"] = str(Path(directory, "cache"))
        for finding in SelfTest(device, Path(directory), parse_assignments(settings or []), images):
            state = typer.style(f"{finding.state:8}", fg=COLORS[finding.state])
            line = f"{finding.check:24}{state}{finding.seconds:5.0f} s  {finding.detail}"
            typer.echo(msgspec.json.encode(finding._asdict()).decode() if as_json else line)
            has_fault |= finding.state == "fault"
    raise typer.Exit(has_fault)
