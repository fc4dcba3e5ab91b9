"""Opening a data set on disk, and splitting it by classes or by images."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hardshot_models.copies.splits import SplitImage, split_images, unsettled
from hardshot_models.data.depth import MarkedFile, on_one_range
from hardshot_models.images import THUMBNAIL_SIZE, Frame, load_frame
from hardshot_models.spec.card import Part
from hardshot_models.spec.datasets import ImageDataset, ImageFile, read_folders
from hardshot_models.spec.errors import DataError, ImageError
from hardshot_models.spec.files import default_cache
from hardshot_models.spec.progress import ProgressCallback, silent
from hardshot_models.spec.splits import ALL, AUTO, BY_IMAGES, CIFAR_FS

load_thumbnail = functools.partial(load_frame, size=THUMBNAIL_SIZE)


def open_dataset(
    folder: str | Path,
    split: str | Path | None = None,
    seed: int = 0,
    *,
    progress: ProgressCallback = silent,
) -> ImageDataset:
    """Open a data set of images, and split its classes for training, validation and testing.

    Args:
        folder: It holds a folder of images for each class, or `train`, `val` and `test` folders
            of such folders. If those share classes, they split the images instead. `cifar-fs`
            downloads CIFAR-100, unless there is a folder of that name.
        split: A split file; a published split, `cifar-fs`, `mini-imagenet` or `tiered-imagenet`;
            `all`, to test on every class; or `images`, for `split_by_images`. With None or `auto`,
            it is the first there is of: the folder's `split.json`; its train, val and test
            folders; the published split of exactly these classes; and a shuffle into 64, 16 and
            20% of the classes.
        seed: Decides that shuffle.
        progress: Called with the name of the current task, how much is done, and the total.

    Returns:
        The data set, with its `name`, its `files` by class and its `split`.

    Raises:
        ModelsError: The folder has no classes, a class has no images, or the split does not fit.

    Example:
        >>> dataset = open_dataset("my-classes")
        >>> set(dataset.split.train) & set(dataset.split.test)
        set()

    References:
        Bertinetto et al., 2019 (CIFAR-FS); Ravi and Larochelle, 2017 (mini-ImageNet's split);
        Ren et al., 2018 (tieredImageNet).
    """
    folder = Path(folder)
    if folder == Path(CIFAR_FS) and not folder.exists():
        from hardshot_models.data.cifar import fetch_cifar_fs  # noqa: PLC0415  It loads torch.

        folder = fetch_cifar_fs(default_cache(), progress)
    dataset = read_folders(folder, None if split in (AUTO, ALL, BY_IMAGES) else split, seed)
    dataset = on_one_range(dataset)
    if split == ALL:
        whole = {"train": (), "val": (), "test": tuple(dataset.files)}
        return ImageDataset(dataset.name, dataset.files, dataset.split.model_copy(update=whole))
    if split == BY_IMAGES:
        return split_by_images(dataset, progress)
    return dataset


def split_by_images(dataset: ImageDataset, progress: ProgressCallback = silent) -> ImageDataset:
    """Split each class's images into about 65% to train on, 10% to validate and 25% to test.

    Use it to train for classes that will come again. Near copies stay on one side. If the data
    set's folders split its images already, only a missing part is made.

    Args:
        dataset: From `open_dataset`. It needs two classes of six images or more.
        progress: Called with the name of the current task, how much is done, and the total.

    Returns:
        The data set, for `train` and `evaluate`.

    Raises:
        ModelsError: An image cannot be read.

    Example:
        >>> from hardshot_models import open_dataset, split_by_images
        >>> dataset = split_by_images(open_dataset("my-classes"))
        >>> list(dataset.part("train")) == list(dataset.part("test"))
        True
    """
    images: list[SplitImage] = []
    total = sum(map(len, dataset.files.values()))
    for name, files in dataset.files.items():
        for number, file in enumerate(files):
            part = dataset.image_parts[name][number] if dataset.image_parts else None
            images.append(SplitImage.of(name, read_frame(file, load_thumbnail), part))
            progress("Looking for copies", len(images), total)
    parts: dict[str, list[Part]] = {name: [] for name in dataset.files}
    for image, part in zip(images, split_images(*unsettled(images)), strict=True):
        parts[str(image.label)].append(part)
    return replace(dataset, image_parts=parts)


def read_frame(file: ImageFile, load: Callable[..., Frame]) -> Frame:
    """Decode a data set's file with `load`, and name the file if that fails."""
    is_stored = not isinstance(file, Path | MarkedFile)  # The service checked those on arrival.
    try:
        return load(file.read_bytes(), lenient=is_stored)
    except ImageError as error:
        raise DataError(f"{file} {error}. Replace or remove it.") from error
