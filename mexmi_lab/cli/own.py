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
Categories = Annotated[str | None, typer.Option(help="Columns of codes: a,b,c.")]
Encoding = Annotated[str | None, typer.Option(help="Of text files. Default: UTF-8.")]
Classes = Annotated[
    str | None, typer.Option(help="In the model's order: a,b,c, or a file with one a line.")
]
Size = Annotated[tuple[int, int] | None, typer.Option(help="Images' height and width, if free.")]
Mirror = Annotated[bool, typer.Option("--mirror", help="A mirrored image keeps its class.")]
Protocol = Literal["v2", "modelarts", "instances", "mlflow", "huggingface", "custom"]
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
    model: Annotated[str, typer.Argument(help="A model's file, or a timm or Hugging Face model.")],
    out: Annotated[Path, typer.Option(help="Folder for the bundle.")],
    data: Annotated[Path | None, typer.Option(help="Labelled rows, to check the import.")] = None,
    preflight: Annotated[bool, typer.Option(help="Refuse a model that seems misread.")] = True,
    label: Label = None,
    text: Text = None,
    columns: Columns = None,
    ignore: Ignore = None,
    categories: Categories = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    classes: Classes = None,
    size: Size = None,
    mirror: Mirror = False,
    outputs: Outputs = None,
    output_name: OutputName = None,
    scale: Scale = None,
    mean: Mean = None,
    std: Std = None,
    bgr: Bgr = False,
    layout: Layout = None,
) -> None:
    """Make a bundle of your own model, to serve or to name in a scenario."""
    from mexmi_lab import importing

    stated = io_spec(outputs, output_name, scale, mean, std, bgr, layout)
    stated |= _reading(label, text, columns, ignore, categories, decimal, encoding, classes)
    stated |= given(size=size, mirror=mirror, preflight=preflight)
    found = importing.import_model(model, out, data=data, **stated)
    task = found.record.task
    print(f"Wrote {out}: {task.inputs.kind} inputs, {len(task.classes):,} classes.")
    if task.inputs.kind == "table":
        print("On the rows tried, it answers as your file does on their raw cells.")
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
    categories: Categories = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    classes: Classes = None,
    size: Size = None,
    mirror: Mirror = False,
    protocol: Annotated[Protocol | None, typer.Option(help="Default: as the URL shows.")] = None,
    request: Annotated[
        str | None, typer.Option(help='Its JSON, with "$rows" for a batch or "$row" for one.')
    ] = None,
    row: Annotated[
        Literal["record", "list", "base64"] | None, typer.Option(help="How a row is written.")
    ] = None,
    answers: Annotated[str | None, typer.Option(help="Where they lie in a reply: a.b.0.")] = None,
    score_name: Annotated[str | None, typer.Option(help="An answer's field of scores.")] = None,
    concurrency: Annotated[
        int | None, typer.Option(help="Requests at once, if each holds one row. Default: 4.")
    ] = None,
    outputs: Outputs = None,
    output_name: OutputName = None,
    scale: Scale = None,
    mean: Mean = None,
    std: Std = None,
    bgr: Bgr = False,
    layout: Layout = None,
) -> None:
    """Write a commented scenario for your data and, if you give one, your model.

    The options from --protocol on describe the service at --url, which is sent three rows.
    """
    from mexmi_lab.importing import starter

    stated = io_spec(outputs, output_name, scale, mean, std, bgr, layout)
    stated |= _reading(label, text, columns, ignore, categories, decimal, encoding, classes)
    stated |= given(kind=kind, size=size, mirror=mirror or None, protocol=protocol, request=request)
    stated |= given(row=row, answers=answers, score_name=score_name, concurrency=concurrency)
    places = given(model=model, url=url, trained_on=trained_on, foreign=foreign)
    starter.init(data, out, tell=print, **places, **stated)
    print(f"Wrote {out}. Read it, then run: mexmi evaluate {shlex.quote(str(out))} --out results")


def _reading(
    label: Label,
    text: Text,
    columns: Columns,
    ignore: Ignore,
    categories: Categories,
    decimal: Decimal,
    encoding: Encoding,
    classes: Classes,
) -> dict[str, Any]:
    from shared.files import read_text

    names = _listed(classes)
    if classes and "," not in classes:
        names = [line.strip() for line in read_text(Path(classes)).splitlines() if line.strip()]
    lists = given(columns=_listed(columns), ignore=_listed(ignore), categories=_listed(categories))
    return lists | given(label=label, text=text, decimal=decimal, encoding=encoding, classes=names)


def io_spec(
    outputs: Outputs,
    output_name: OutputName,
    scale: Scale,
    mean: Mean,
    std: Std,
    bgr: Bgr,
    layout: Layout,
) -> dict[str, Any]:
    pixels = given(scale=scale, mean=_listed(mean), std=_listed(std), bgr=bgr or None)
    return pixels | given(outputs=outputs, output_name=output_name, layout=layout)


def _listed(text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",")]


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
