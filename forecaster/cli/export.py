"""The `export` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

import forecaster
from forecaster.cli.app import DEFAULT_RUNS_DIRECTORY, ForceOption, JsonOption, RunOption, RunsDirectoryOption, app

MAX_DISPLAYED_LABELS = 50


@app.command()
def export(
    run: RunOption,
    out: Annotated[Path, Option(metavar="FILE", help="A .keras or .onnx file.")],
    force: ForceOption = False,
    runs_dir: RunsDirectoryOption = DEFAULT_RUNS_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Write a network as a file that runs without this package."""
    from forecaster.cli.terminal import print_json, print_stdout, print_table, print_wrapped
    from forecaster.reporting.tables.formatting import TextTable

    result = forecaster.export(run, out, force=force, runs_dir=runs_dir)
    if as_json:
        json_fields = ("inputs", "outputs", "series", "difference", "notices")
        return print_json({"file": str(result.path)} | {name: getattr(result, name) for name in json_fields})
    print_stdout(
        f"Wrote {result.path}. On the run's last window, "
        f"it differs from `predict` by {result.difference:.1e} (relative)."
    )
    for title, tensors in (("Input", result.inputs), ("Output", result.outputs)):
        rows = [
            [
                tensor["name"],
                f"{tensor['dtype']} [{', '.join(map(str, ['batch', *tensor['shape'][1:]]))}]",
                tensor["meaning"],
            ]
            for tensor in tensors
        ]
        print_table(TextTable("", [title, "Type", "Holds"], rows))
    print_stdout()
    for tensor in result.inputs:
        if labels := tensor.get("labels"):
            label_text = ", ".join(f"{index} = {label}" for index, label in enumerate(labels[:MAX_DISPLAYED_LABELS]))
            truncation_note = f"; --json lists all {len(labels):,}" if len(labels) > MAX_DISPLAYED_LABELS else ""
            print_wrapped(f"{tensor['name']}: {label_text}{truncation_note}")
    for notice in result.notices:
        print_wrapped(f"Note: {notice}", "yellow")
