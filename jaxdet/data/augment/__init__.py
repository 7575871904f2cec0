"""Seeded augmentation, on the device."""

from jaxdet.data.augment.example import Augmentation, augment_example

__all__ = ["Augmentation", "augment_example"]
