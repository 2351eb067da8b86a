"""Named data sets on the Hugging Face hub. Only Parquet files are fetched, so no code is run."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from shared.errors import MexmiError


@dataclass(frozen=True)
class Source:
    repository: str
    pattern: str
    """Matches one split's files when `{}` is replaced by the split's name."""
    renames: dict[str, str] = field(default_factory=dict)
    revision: str = "main"


SOURCES = {
    "cifar10": Source("uoft-cs/cifar10", "plain_text/{}-*.parquet", {"img": "image"}),
    "cifar100": Source(
        "uoft-cs/cifar100", "cifar100/{}-*.parquet", {"img": "image", "fine_label": "label"}
    ),
    "svhn": Source("ufldl-stanford/svhn", "cropped_digits/{}-*.parquet"),
    "tiny_imagenet32": Source("zh-plus/tiny-imagenet", "data/{}-*.parquet"),
    "ag_news": Source("fancyzhx/ag_news", "data/{}-*.parquet"),
    "dbpedia": Source("fancyzhx/dbpedia_14", "dbpedia_14/{}-*.parquet", {"content": "text"}),
    "adult": Source(
        "scikit-learn/adult-census-income",
        "default/{}/*.parquet",
        {"income": "label"},
        "refs/convert/parquet",
    ),
}


def download(name: str) -> tuple[list[Path], list[Path]]:
    """The files of the train and test splits, from the hub's local cache once fetched."""
    source = SOURCES[name]
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download

    patterns = [source.pattern.format(split) for split in ("train", "test")]
    advice = f"pass --data a folder that holds {name}/train.parquet"
    try:
        folder = snapshot_download(
            source.repository,
            repo_type="dataset",
            revision=source.revision,
            allow_patterns=patterns,
        )
    except Exception as error:  # The hub's errors and its HTTP client's share no narrower base.
        cause = type(error).__name__
        raise MexmiError(
            f"{source.repository} could not be downloaded ({cause}); {advice}."
        ) from None
    train, test = (sorted(Path(folder).glob(pattern)) for pattern in patterns)
    if not train:
        raise MexmiError(f"{source.repository} has no file like {patterns[0]}; {advice}.")
    return train, test


def relabel(name: str, table: pa.Table) -> pa.Table:
    """Give the columns the names that a scenario expects by default."""
    renames = SOURCES[name].renames
    renamed = table.rename_columns([renames.get(old, old) for old in table.column_names])
    return renamed.replace_schema_metadata(table.schema.metadata)
