"""How a bundle's model is run. A new way is a file here and a name in `Runtime`."""

from typing import Annotated

from pydantic import Field

from shared.models.runtimes.additive import Additive
from shared.models.runtimes.base import Predict
from shared.models.runtimes.blend import Blend
from shared.models.runtimes.classical import ScikitLearn
from shared.models.runtimes.function import Function
from shared.models.runtimes.head import EncoderHead
from shared.models.runtimes.imported import ImportedOnnx
from shared.models.runtimes.libraries import CatBoost, LightGbm, Skops, XGBoost
from shared.models.runtimes.native import Native
from shared.models.runtimes.upstream import Upstream

Runtime = Annotated[
    Native
    | ScikitLearn
    | ImportedOnnx
    | Blend
    | Additive
    | EncoderHead
    | XGBoost
    | LightGbm
    | CatBoost
    | Skops
    | Function
    | Upstream,
    Field(discriminator="kind"),
]

__all__ = [
    "Additive",
    "Blend",
    "EncoderHead",
    "ImportedOnnx",
    "Native",
    "Predict",
    "Runtime",
    "ScikitLearn",
    "Upstream",
]
