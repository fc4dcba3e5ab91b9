"""From a request to train to a plan that can work, or else the reason why it cannot."""

from collections.abc import Mapping
from statistics import median

from hardshot.errors import InvalidError
from hardshot.jobs.kinds import Plan
from hardshot.schemas.admin import TrainingRequest
from hardshot_models.spec.card import Architecture
from hardshot_models.spec.catalogue import MAML, PRETRAINED, check_backbone, check_learner
from hardshot_models.spec.errors import ModelsError
from hardshot_models.spec.recipe import Recipe, get_recipe, usual_recipe
from hardshot_models.spec.splits import PARTS, Split

_TESTED_WAYS = 5
_PURPOSES = {"train": "training", "val": "validation", "test": "testing"}


def make_plan(parameters: TrainingRequest, base: Architecture | None) -> Plan:
    backbone = base.backbone if base else parameters.backbone
    learner = parameters.learner or (base.learner if base else "protonet")
    try:
        if backbone is None or (base and (parameters.backbone or parameters.image_size)):
            raise ModelsError(
                "Give a base_model, which brings its own backbone and image size, or else a "
                "backbone and a learner."
            )
        if learner == MAML:
            raise ModelsError("A maml model cannot be served. Train one with `hardshot train`.")
        if parameters.offline and not base:
            raise ModelsError("An offline strategy needs a base_model to rate the episodes.")
        check_backbone(backbone)
        check_learner(learner)
        usual = usual_recipe(
            learner,
            pretrained=backbone == PRETRAINED,
            from_base=bool(base),
            adaptive=bool(base and base.adaptive),
        )
        changes = parameters.model_dump(
            include=set(Recipe.model_fields) - {"name"}, exclude_none=True
        )
        if isinstance(parameters.shots, int):
            changes["shots"] = [parameters.shots]
        recipe = get_recipe(parameters.recipe or usual, **changes)
    except ModelsError as error:
        raise InvalidError("invalid_training", str(error)) from None
    return Plan(
        backbone=backbone,
        learner=learner,
        image_size=parameters.image_size,
        seed=parameters.seed,
        recipe=recipe,
    )


def check_data(name: str, split: Split, sizes: Mapping[str, int], recipe: Recipe) -> list[str]:
    """Returns notes on what the data's size changes."""
    shots, notes = max(recipe.shots), []
    for part in PARTS:
        classes, purpose = split.part(part), _PURPOSES[part]
        if len(classes) < 2:
            raise InvalidError(
                "too_few_classes",
                f"{name} has {len(sizes)} classes, and {len(classes)} of them for {purpose}. "
                "Training needs six or more: two each for training, validation and testing.",
            )
        usable = sum(sizes[each] > shots for each in classes)
        if usable < 2:
            raise InvalidError(
                "too_few_images",
                f"{shots}-shot episodes need classes of at least {shots + 1} images, and {name} "
                f"has {usable} such for {purpose}, not two. Add images, or ask for fewer shots.",
            )
        if usable < len(classes):
            notes.append(
                f"{len(classes) - usable} of the classes for {purpose} have under {shots + 1} "
                f"images, and sit out the {shots}-shot episodes."
            )
        if part != "val" and median(sizes[each] for each in classes) < shots + 2:
            notes.append(
                f"The classes for {purpose} can spare only one query, so the same queries both "
                "choose the hardest episodes and score them. That makes those look harder."
            )
        if usable < (ways := recipe.ways if part == "train" else _TESTED_WAYS):
            notes.append(
                f"The split is by class, with {usable} for {purpose}, so those episodes have "
                f"{usable} ways and not {ways}."
            )
    return notes
