"""The architectures. A new one is a file here and a name in `Network`."""

from typing import Annotated

from pydantic import BeforeValidator, TypeAdapter

from shared.config import expand_kind
from shared.modalities import Modality
from shared.networks.base import Classifier
from shared.networks.small import Small

Network = Annotated[Small, BeforeValidator(expand_kind)]

NETWORKS: TypeAdapter[Network] = TypeAdapter(Network)

__all__ = ["NETWORKS", "Classifier", "Network", "default_network"]


def default_network(inputs: Modality) -> Network:
    return NETWORKS.validate_python(inputs.default_network)
