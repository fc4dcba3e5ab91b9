"""The effort that a model spends on an image, in the words that the API, pages and commands use."""

from hardshot_models.spec.inspection import PATCHES
from hardshot_models.spec.results import Result

ABOUT_EFFORT = (
    "With `auto`, an easy task starts at the `quick` stage, and only doubtful images go on to the "
    "next. `quick`, `standard` or `thorough` gives every image that stage. With a normal class, "
    "all images get one stage, and a later stage looks at more patches."
)


def describe_effort(result: Result) -> str | None:
    """Which images went on to a later stage, and what the classes' names did. None for a model that
    has only one stage, unless it inspects."""
    if result.inspection:
        stage = result.first_stage
        return f"Every image gets the {stage} stage, of about {PATCHES[stage]:,} patches."
    if "thorough" not in result.stages:
        return None
    if result.first_stage == "quick":
        return _describe_quick(result)
    queries, again = sum(result.stages.values()), result.stages["thorough"]
    if not (again or result.names):
        return "No image took a second look."
    some = f"{again:,} of {queries:,} {'query' if queries == 1 else 'queries'} took"
    looks = some if queries else "Doubtful images take"
    return f"{looks} a second look, with a larger encoder. {_describe_names(result)}".strip()


def _describe_quick(result: Result) -> str:
    queries, quick = sum(result.stages.values()), result.stages["quick"]
    if not queries:
        return "Images start with a quick look, at half size."
    if quick == queries:
        return "Every query was answered by a quick look, at half size."
    return (
        f"A quick look at half size answered {quick:,} of {queries:,} "
        f"{'query' if queries == 1 else 'queries'}, and the rest went on to full size."
    )


def _describe_names(result: Result) -> str:
    if result.names is None:
        return ""
    if result.names.verdict == "contradicted":
        return "The examples contradict the class names, so check that none are swapped."
    if result.names.verdict == "no_effect":
        return "The class names did not help."
    if changed := result.names.changed:
        return f"The class names helped, and changed {changed:,} prediction{'s' * (changed > 1)}."
    return "The class names helped."
