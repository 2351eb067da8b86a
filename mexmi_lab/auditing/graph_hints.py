"""What an imported ONNX graph shows of how its model was trained."""

from collections import Counter
from typing import Any

import onnx

from attacker_client.audit.imitation import Family
from shared.learning.classical import (
    BoostedTrees,
    Classical,
    LogisticRegression,
    RandomForest,
    Svm,
    TfIdf,
)
from shared.learning.specs import LearnerSpec
from shared.models.bundle import Bundle
from shared.models.runtimes import ImportedOnnx

_UNLIMITED_DEPTH = 12
"""Trees this deep that differ in depth were grown until their rows ran out."""
_ML_DOMAIN = b"ai.onnx.ml"


def family_in(bundle: Bundle) -> Family | None:
    """None for a network, whose graph says too little of its training."""
    runtime = bundle.record.runtime
    if not isinstance(runtime, ImportedOnnx):
        return None
    if _ML_DOMAIN not in (content := (bundle.folder / runtime.file).read_bytes()):
        return None
    nodes = {
        node.op_type: {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        for node in onnx.load_from_string(content).graph.node
    }
    if words := nodes.get("TfIdfVectorizer"):
        return _family(TfIdf, ngrams=min(words["max_gram_length"], 3))
    if trees := nodes.get("TreeEnsembleClassifier"):
        return _trees(trees, len(bundle.task.classes))
    if "SVMClassifier" in nodes:
        return _family(Svm)
    return _family(LogisticRegression) if "LinearClassifier" in nodes else None


def _family(kind: type[Classical], **known: Any) -> Family:
    return Family(LearnerSpec(network=kind(**known)), frozenset(known))


def _trees(attributes: dict[str, Any], classes: int) -> Family:
    depths, leaves = _depths(attributes), Counter[int]()
    for tree, mode in zip(attributes["nodes_treeids"], attributes["nodes_modes"], strict=True):
        leaves[tree] += mode == b"LEAF"
    deepest = max(max(depths.values()), 1)
    if attributes.get("post_transform", b"NONE") == b"NONE":
        is_free = (
            deepest >= _UNLIMITED_DEPTH and list(depths.values()).count(deepest) < len(depths) / 2
        )
        return _family(RandomForest, trees=len(depths), depth=None if is_free else deepest)
    rounds = max(len(depths) // (classes if classes > 2 else 1), 1)
    return _family(BoostedTrees, rounds=rounds, depth=deepest, leaves=max(*leaves.values(), 2))


def _depths(attributes: dict[str, Any]) -> dict[int, int]:
    fields = ("treeids", "nodeids", "modes", "truenodeids", "falsenodeids")
    children = {
        (tree, node): () if mode == b"LEAF" else tuple(both)
        for tree, node, mode, *both in zip(*(attributes[f"nodes_{f}"] for f in fields), strict=True)
    }
    depths = {}
    for tree in dict.fromkeys(attributes["nodes_treeids"]):
        level, depth = children[tree, 0], 0
        while level:
            level, depth = tuple(c for node in level for c in children[tree, node]), depth + 1
        depths[tree] = depth
    return depths
