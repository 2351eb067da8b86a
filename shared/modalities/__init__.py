"""The kinds of input. Importing them does not load torch, which the server does without."""

from shared.modalities.base import Augmentation, Features, Inputs, Modality
from shared.modalities.image import ImageSpec

InputSpec = ImageSpec

__all__ = ["Augmentation", "Features", "ImageSpec", "InputSpec", "Inputs", "Modality"]
