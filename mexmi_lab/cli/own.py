"""Commands for bringing your own model and data."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

Label = Annotated[str | None, typer.Option(help="The label's column. Default: label.")]
Text = Annotated[str | None, typer.Option(help="The text's column. Default: text.")]
Columns = Annotated[str | None, typer.Option(help="Names, if the data has no header: a,b,c.")]
Ignore = Annotated[str | None, typer.Option(help="Columns to leave out: a,b,c.")]
Decimal = Annotated[Literal[".", ","] | None, typer.Option(help="The data's decimal mark.")]
Outputs = Annotated[
    Literal["logits", "probabilities"] | None, typer.Option(help="What the model's scores are.")
]
OutputName = Annotated[str | None, typer.Option(help="The output that holds the answer.")]
Scale = Annotated[float | None, typer.Option(help="What a white pixel becomes: 1 or 255.")]
Mean = Annotated[str | None, typer.Option(help="Then subtracted: one number, or r,g,b.")]
Std = Annotated[str | None, typer.Option(help="Then divided by: one number, or r,g,b.")]
Bgr = Annotated[bool, typer.Option("--bgr", help="The model reads blue first.")]
Layout = Annotated[
    Literal["channels-first", "channels-last"] | None, typer.Option(help="If its shape is unclear.")
]


def import_model(
    model: Annotated[str, typer.Argument(help="An ONNX file, or a timm or Hugging Face model.")],
    out: Annotated[Path, typer.Option(help="Folder for the bundle.")],
    data: Annotated[Path | None, typer.Option(help="Labelled rows, for the preflight.")] = None,
    classes: Annotated[
        str | None, typer.Option(help="In the model's order: a,b,c, or a file with one a line.")
    ] = None,
    outputs: Outputs = None,
    output_name: OutputName = None,
    scale: Scale = None,
    mean: Mean = None,
    std: Std = None,
    bgr: Bgr = False,
    layout: Layout = None,
    size: Annotated[tuple[int, int] | None, typer.Option(help="Height and width, if free.")] = None,
    mirror: Annotated[
        bool, typer.Option("--mirror", help="A mirrored image keeps its class.")
    ] = False,
    preflight: Annotated[bool, typer.Option(help="Refuse a model that seems misread.")] = True,
    label: Label = None,
    text: Text = None,
    columns: Columns = None,
    ignore: Ignore = None,
    decimal: Decimal = None,
) -> None:
    """Make a bundle of your own model, to serve or to name in a scenario."""
    from mexmi_lab import importing
    from shared.files import read_text

    names = _listed(classes)
    if classes and "," not in classes:
        names = [line.strip() for line in read_text(Path(classes)).splitlines() if line.strip()]
    stated = _io_spec(outputs, output_name, scale, mean, std, bgr, layout) | _given(
        classes=names, size=size, mirror=mirror, preflight=preflight
    )
    reading = _given(
        label=label, text=text, columns=_listed(columns), ignore=_listed(ignore), decimal=decimal
    )
    found = importing.import_model(model, out, data=data, reading=reading, **stated)
    task = found.record.task
    print(f"Wrote {out}: {task.inputs.kind} inputs, {len(task.classes):,} classes.")
    if found.rows_run_alone:
        print("A row's scores may depend on the rest of its batch, so each row will run alone.")
    if found.accuracy is None:
        print("No preflight was run; a scenario that names this bundle runs one.")
    else:
        print(f"Preflight: {found.accuracy:.1%} of a sample, even over the classes, is right.")


def init(
    data: Annotated[str, typer.Argument(help="Labelled rows: a file or a folder.")],
    out: Annotated[Path, typer.Option(help="The scenario to write.")] = Path("scenario.toml"),
    model: Annotated[Path | None, typer.Option(help="A bundle from `mexmi import`.")] = None,
    url: Annotated[str | None, typer.Option(help="Your own running service instead.")] = None,
    trained_on: Annotated[str | None, typer.Option(help="The model's training rows.")] = None,
    foreign: Annotated[str | None, typer.Option(help="Unrelated inputs for the pool.")] = None,
    kind: Annotated[Literal["image", "text", "table"] | None, typer.Option()] = None,
    label: Label = None,
    text: Text = None,
    columns: Columns = None,
    ignore: Ignore = None,
    categories: Annotated[str | None, typer.Option(help="Columns of codes: a,b,c.")] = None,
    decimal: Decimal = None,
    classes: Annotated[str | None, typer.Option(help="In your service's order: a,b,c.")] = None,
    size: Annotated[tuple[int, int] | None, typer.Option(help="Images' height and width.")] = None,
    outputs: Outputs = None,
    output_name: OutputName = None,
    scale: Scale = None,
    mean: Mean = None,
    std: Std = None,
    bgr: Bgr = False,
    layout: Layout = None,
) -> None:
    """Write a commented scenario for your data and, if you give one, your model.

    The options from --outputs on describe the service at --url.
    """
    from mexmi_lab.importing import starter

    lists = {
        "columns": _listed(columns),
        "ignore": _listed(ignore),
        "categories": _listed(categories),
    }
    reading = _given(
        kind=kind,
        classes=_listed(classes),
        size=size,
        label=label,
        text=text,
        decimal=decimal,
        **lists,
    )
    wire = _io_spec(outputs, output_name, scale, mean, std, bgr, layout)
    starter.init(
        data,
        out,
        model=model,
        url=url,
        trained_on=trained_on,
        foreign=foreign,
        wire=wire,
        **reading,
    )
    print(f"Wrote {out}. Read it, then run: mexmi evaluate {shlex.quote(str(out))} --out results")


def _io_spec(
    outputs: Outputs,
    output_name: OutputName,
    scale: Scale,
    mean: Mean,
    std: Std,
    bgr: Bgr,
    layout: Layout,
) -> dict[str, Any]:
    pixels = _given(scale=scale, mean=_listed(mean), std=_listed(std), bgr=bgr or None)
    return pixels | _given(outputs=outputs, output_name=output_name, layout=layout)


def _listed(text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",")]


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
