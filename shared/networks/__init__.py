"""The architectures. A new one is a file here and a name in `Network`."""

from typing import Annotated

from pydantic import BeforeValidator, Field, TypeAdapter

from shared.config import expand_kind
from shared.modalities import Modality
from shared.networks.base import Classifier
from shared.networks.dpcnn import Dpcnn
from shared.networks.mlp import Mlp
from shared.networks.resnet import ResNet18
from shared.networks.small import Small
from shared.networks.vgg import Vgg16
from shared.networks.wide_resnet import WideResNet

Network = Annotated[
    Small | Vgg16 | ResNet18 | WideResNet | Dpcnn | Mlp,
    Field(discriminator="kind"),
    BeforeValidator(expand_kind),
]

NETWORKS: TypeAdapter[Network] = TypeAdapter(Network)

__all__ = ["NETWORKS", "Classifier", "Network", "default_network"]


def default_network(inputs: Modality) -> Network:
    return NETWORKS.validate_python(inputs.default_network)
