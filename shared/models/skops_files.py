"""Reading skops files, those from before scikit-learn 1.10 changed its trees included."""

import io
import json
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

_SCHEMA = "schema.json"
_NONE = {"__loader__": "JsonNode", "__module__": "builtins", "__class__": "str", "content": "null"}
_NOT_CATEGORICAL = _LEAF = -1


def load_skops(content: bytes, trusted: list[str]) -> Any:
    import skops.io
    from sklearn.exceptions import InconsistentVersionWarning

    # The tests check that an earlier release's bundles answer as they did.
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        return skops.io.loads(_with_current_trees(content), trusted=trusted)


def _with_current_trees(content: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        schema = json.loads(archive.read(_SCHEMA))
        if not (owners := [node for node in _nodes(schema) if _holds_earlier_tree(node)]):
            return content
        files = {name: archive.read(name) for name in archive.namelist()}
    for attributes in owners:
        _upgrade(attributes["content"]["tree_"], files)
        attributes["content"] |= {"is_categorical_": _NONE, "categorical_features": _NONE}
        attributes["key_types"]["content"] += attributes["key_types"]["content"][:1] * 2
    with zipfile.ZipFile(upgraded := io.BytesIO(), "w") as archive:
        for name, each in (files | {_SCHEMA: json.dumps(schema).encode()}).items():
            archive.writestr(name, each)
    return upgraded.getvalue()


def _nodes(part: Any) -> Iterator[dict[str, Any]]:
    if isinstance(part, dict):
        yield part
    if isinstance(part, dict | list):
        for child in part.values() if isinstance(part, dict) else part:
            yield from _nodes(child)


def _holds_earlier_tree(node: dict[str, Any]) -> bool:
    tree = node["content"].get("tree_", {}) if node.get("__loader__") == "DictNode" else {}
    return tree.get("__loader__") == "TreeNode" and len(_arguments(tree)) == 3


def _arguments(tree: dict[str, Any]) -> list[Any]:
    arguments: list[Any] = tree["__reduce__"]["args"]["content"]
    return arguments


def _upgrade(tree: dict[str, Any], files: dict[str, bytes]) -> None:
    """Trees now split on categories too, so say that this one has none."""
    from sklearn.tree._tree import NODE_DTYPE

    stored = tree["content"]["content"]["nodes"]
    earlier = np.load(io.BytesIO(files[stored["file"]]))
    nodes = np.zeros(len(earlier), NODE_DTYPE)
    for field in earlier.dtype.names:
        nodes[field] = earlier[field]
    nodes["split_kind"][nodes["left_child"] == _LEAF] = _LEAF
    files[stored["file"]] = _saved(nodes)

    columns = int(_arguments(tree)[0]["content"])
    categories = stored | {"file": f"categories-{columns}.npy", "__id__": None}
    files[categories["file"]] = _saved(np.full(columns, _NOT_CATEGORICAL, np.intp))
    _arguments(tree).append(categories)


def _saved(array: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()
