"""Image recipes, written as a chain of calls."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import ArrayLike

from aioloader.transforms import geometry
from aioloader.transforms.base import Transform, as_transform
from aioloader.transforms.colour import ColorJitter, Grayscale, RandomGrayscale, RandomSolarize
from aioloader.transforms.compose import Compose
from aioloader.transforms.elementwise import IMAGENET_MEAN, IMAGENET_STD, Normalize, ToTensor
from aioloader.transforms.fields import IMAGE
from aioloader.transforms.multi_view import MultiView
from aioloader.transforms.obscuring import GaussianBlur, RandomErasing
from aioloader.transforms.rand_augment import RandAugment, TrivialAugmentWide


class ImageAugmentation(Compose):
    """A `Compose` that comes from `ImageAugmentation.builder()`."""

    @staticmethod
    def builder() -> "Builder":
        return Builder()


class NormalizeImage(Normalize):
    """`Normalize` would choose a field "features" over the image."""

    _kind = IMAGE


def _size(height: Any, width: int | None) -> Any:
    return height if width is None else (height, width)


@dataclass(frozen=True, slots=True)
class Builder:
    """Each method gives a new builder with one more step. Options go to that step's class."""

    _steps: tuple[Transform, ...] = ()

    def then(self, transform: Callable[..., Any]) -> Self:
        """Any other transform or function."""
        return type(self)((*self._steps, as_transform(transform)))

    def resize(self, height: int, width: int | None = None, **options: Any) -> Self:
        """One number is the shorter side."""
        return self.then(geometry.Resize(_size(height, width), **options))

    def center_crop(self, height: int, width: int | None = None) -> Self:
        return self.then(geometry.CenterCrop(_size(height, width)))

    def random_crop(self, height: int, width: int | None = None, **options: Any) -> Self:
        return self.then(geometry.RandomCrop(_size(height, width), **options))

    def random_resized_crop(self, height: int, width: int | None = None, **options: Any) -> Self:
        return self.then(geometry.RandomResizedCrop(_size(height, width), **options))

    def random_horizontal_flip(self, p: float = 0.5) -> Self:
        return self.then(geometry.RandomHorizontalFlip(p))

    def random_vertical_flip(self, p: float = 0.5) -> Self:
        return self.then(geometry.RandomVerticalFlip(p))

    def random_rotation(self, low: float, high: float | None = None, **options: Any) -> Self:
        """In degrees. One number is how far either way."""
        return self.then(geometry.RandomRotation(low if high is None else (low, high), **options))

    def random_affine(self, *given: Any, **options: Any) -> Self:
        return self.then(geometry.RandomAffine(*given, **options))

    def pad(self, *given: Any, **options: Any) -> Self:
        return self.then(geometry.Pad(*given, **options))

    def color_jitter(self, *given: Any, **options: Any) -> Self:
        return self.then(ColorJitter(*given, **options))

    def grayscale(self, num_output_channels: int = 1) -> Self:
        return self.then(Grayscale(num_output_channels))

    def random_grayscale(self, p: float = 0.1) -> Self:
        return self.then(RandomGrayscale(p))

    def random_solarize(self, threshold: float, p: float = 0.5) -> Self:
        return self.then(RandomSolarize(threshold, p))

    def gaussian_blur(self, *given: Any, **options: Any) -> Self:
        return self.then(GaussianBlur(*given, **options))

    def rand_augment(self, *given: Any, **options: Any) -> Self:
        return self.then(RandAugment(*given, **options))

    def trivial_augment_wide(self, *given: Any, **options: Any) -> Self:
        return self.then(TrivialAugmentWide(*given, **options))

    def multi_view(self, transforms: Iterable[Callable[..., Any]]) -> Self:
        return self.then(MultiView(transforms))

    def random_erasing(self, *given: Any, **options: Any) -> Self:
        return self.then(RandomErasing(*given, **options))

    def to_tensor(self) -> Self:
        """`ToTensor`, unless it is there already."""
        steps = [part for step in self._steps for part in step._steps()]
        return self if any(isinstance(step, ToTensor) for step in steps) else self.then(ToTensor())

    def normalize(self, mean: ArrayLike = IMAGENET_MEAN, std: ArrayLike = IMAGENET_STD) -> Self:
        """`to_tensor`, and then `Normalize` on the image, whatever other fields there are."""
        return self.to_tensor().then(NormalizeImage(mean, std))

    def build(self) -> ImageAugmentation:
        return ImageAugmentation(self._steps)
