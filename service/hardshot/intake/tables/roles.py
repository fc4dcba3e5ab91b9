"""Which of a table's columns divides the images into support and queries, or might."""

from collections import Counter
from collections.abc import Collection

from hardshot.intake.entries import offer
from hardshot.intake.layouts import names
from hardshot.intake.tables.column import BITS, MISSING, Column, rank_among, says
from hardshot.intake.tables.sheet import Sheet
from hardshot.schemas.choices import Choice
from hardshot.schemas.uploads import NONE, UploadOptions
from hardshot_models.spec.card import Part
from hardshot_models.spec.splits import PARTS

NO_SPLIT = frozenset({"", "-", "unassigned", "default", *map(str.lower, MISSING)})
_ROLES = ("split", "role", "set", "subset", "partition", "mluse")
# How words begin, in several languages.
_SPLITS = "split holdout aufteil partici partiç"
_LIKE_SPLITS = (
    "usage purpose phase subset zweck verwend einteil teilmenge ensemble conjunto uso 用途"
)
_TRAINING = "train trn learn lern entrena entraîn apprenti aprendi trein addestr"
_TRAINING += " обуч 训练 訓練 学習 학습 훈련"
_TESTING = "test tst held prüf pruef prueba prova verifica тест 测试 測試 検証 テスト 테스트"
# How the headers begin that say where, when, how or by whom an image was taken.
CIRCUMSTANCES = (
    "date time day night week month year shift site location place station camera device sensor "
    "batch lot source author user annotator photographer operator reviewer licen credit copyright"
)
_NO_ROLES = f"{CIRCUMSTANCES} note comment remark sex gender age status colo size quality predict"
_NO_ROLES += " result weather season light view angle side line background path"
_UNEVEN = 2 / 3


def find_role(sheet: Sheet, taken: Collection[Column], options: UploadOptions) -> Column | None:
    """The column of splits. The sender may name one of true and false, or `COLUMN=VALUE` for one
    whose support has that value."""
    if not (given := options.role_column):
        free = [column for column in sheet.columns if column not in taken]
        usual = [c for c in free if rank_among(_ROLES, c.header) and not (c.values and c.has_bits)]
        usual.sort(key=lambda column: rank_among(_ROLES, column.header))
        by_cells = (c for c in free if has_splits(c, any_will_do=not sheet.has_header))
        return usual[0] if usual else next(by_cells, None)
    name, _, support = given.rpartition("=")
    if not (column := sheet.column(name) or (given != NONE and sheet.column(given))):
        return None
    flagged = _flagged_part(column)

    def split(cells: list[str]) -> str:
        if (text := column.of(cells)) and name:
            return "train" if text.casefold() == support.casefold() else "test"
        if text and flagged and text.lower() in BITS:
            return flagged if BITS[text.lower()] else "test" if flagged == "train" else "train"
        return text

    return Column(column.header, split, sheet.sample)


def has_splits(column: Column, *, any_will_do: bool = False) -> bool:
    """Whether a column holds only splits. A note that says `test`, or a status `valid`, is none."""
    said = set(map(str.lower, column.values))
    if not all(map(names.plain_part, said - NO_SPLIT)):
        return False
    parts = set(map(names.plain_part, said - NO_SPLIT))
    return "train" in parts or "unassigned" in said or (any_will_do and bool(parts))


def doubtful_roles(sheet: Sheet, file: Column, labels: list[str]) -> dict[Column, bool]:
    """The columns that may be splits in unknown words, each with whether its header or its cells
    say so. Any column of two or three words may be one, if it divides a class."""
    found = {}
    for column in (c for c in sheet.columns if c is not file and not c.is_unique):
        if len(set(zip(labels, column.sample, strict=True))) == len(set(labels)):
            continue
        header, ((commonest, count),) = column.header, Counter(column.sample).most_common(1)
        is_other = column.rank or says(header, _NO_ROLES) or len(column.values) > len(PARTS)
        is_uneven = count >= len(labels) * _UNEVEN and not (is_other or column.is_key)
        # Where most rows are `valid`, that is no validation set.
        is_flag = (part := _flagged_part(column)) and (part != "val" or not BITS[commonest.lower()])
        is_said = says(header, _SPLITS) or rank_among(_ROLES, header) or is_flag
        is_said = is_said or any(says(value, _TRAINING) for value in column.values)
        is_hinted = says(header, _LIKE_SPLITS) or any(says(v, _TESTING) for v in column.values)
        has_words = len({*map(str.lower, column.values)} - {"yes", "no", *BITS}) > 1
        is_like = has_words and not (is_other or column.is_key or column.has_numbers)
        if (is_said and not is_other) or (is_uneven and is_hinted):
            found[column] = True
        elif is_like or is_hinted or part or any(map(names.plain_part, column.values)):
            found[column] = False
    return found


def role_choices(columns: Collection[Column]) -> list[Choice]:
    """Take each column as it stands, or with one of its values as support, or take no roles."""
    found = []
    for column in columns:
        if _flagged_part(column) or has_splits(column, any_will_do=True):
            found.append(offer(f"The roles are in '{column.name}'.", role_column=column.name))
        elif len(column.values) <= len(PARTS):
            for value, _ in Counter(filter(None, column.sample)).most_common():
                said = f"Learn where '{column.name}' is '{value}', and test on the rest."
                found.append(offer(said, role_column=f"{column.name}={value}"))
    return [*found, offer("Take no roles from the table.", role_column=NONE)]


def _flagged_part(column: Column) -> Part | None:
    """The split that a column of true and false marks, such as fastai's `is_valid`."""
    is_flag = column.has_bits and names.affix(column.name) in ([], ["is"])
    return names.part_in(column.name) if is_flag else None
