"""The architectures. A new one is a file here and a name in `AnyArchitecture`."""

from typing import Annotated

from pydantic import BeforeValidator, Field, TypeAdapter

from shared.config import expand_kind
from shared.learning.networks.base import Classifier
from shared.learning.networks.dpcnn import Dpcnn
from shared.learning.networks.mlp import Mlp
from shared.learning.networks.pretrained import Pretrained
from shared.learning.networks.resnet import ResNet18
from shared.learning.networks.small import Small
from shared.learning.networks.vgg import Vgg16
from shared.learning.networks.wide_resnet import WideResNet
from shared.modalities import Modality

AnyArchitecture = Small | Vgg16 | ResNet18 | WideResNet | Pretrained | Dpcnn | Mlp
Network = Annotated[
    AnyArchitecture,
    Field(discriminator="kind"),
    BeforeValidator(expand_kind),
]

NETWORKS: TypeAdapter[Network] = TypeAdapter(Network)

__all__ = ["NETWORKS", "AnyArchitecture", "Classifier", "Network", "default_network"]


def default_network(inputs: Modality) -> Network:
    return NETWORKS.validate_python(inputs.default_network)
