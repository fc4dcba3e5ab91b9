"""The folders in which tools export a data set, and how a sender overrules their reading."""

import pytest

from hardshot.errors import ServiceError
from hardshot.intake.repeats import Inheritance
from tests.service.intake import codes, filled, form, places, read, refused

S, Q = "support", "query"


def split(folder, role):
    return {f"{folder}/{name}": (role, name) for name in ("cat", "dog")}


def reading(folders, **given):
    """By folder, the role and the label of the image in it; and the warnings' codes."""
    manifest = read(filled(folders), **given)
    found = {file.rpartition("/")[0]: place for file, place in places(manifest).items()}
    return found, codes(manifest)


@pytest.mark.parametrize("wrapper", ["", "archive (2)/Pets v1/"])
@pytest.mark.parametrize(
    "splits",
    [
        "train,valid,test",
        "Train,VAL",
        "training_set,test_set",
        "TrainingData,TestingData",
        "trainset,testset",
        "train2017,val2017",
        "seg_train/seg_train,seg_test/seg_test",
        "cars-train,new test",
        "train/train,test/test,valid/valid",
        "images/train,images/val",
        "train/images,validation/images",
        "Train Images/train,Evaluation",
    ],
)
def test_the_training_split_is_support_and_the_others_are_queries(wrapper, splits):
    train, *others = splits.split(",")
    meant = split(wrapper + train, S)
    for other in others:
        meant |= split(wrapper + other, Q)
    assert reading(meant) == (meant, [])


@pytest.mark.parametrize(
    "folder", ["test/images", "test1/test1", "seg_pred/seg_pred", "test/unknown", "unlabeled"]
)
def test_a_split_without_class_folders_is_unlabelled(folder):
    meant = split("train", S) | {folder: (Q, None)}
    assert reading(meant) == (meant, [])


def test_classes_may_hold_their_own_splits():
    meant = {f"{c}/{s}": (role, c) for c in "ab" for s, role in (("train", S), ("test", Q))}
    assert reading(meant) == (meant, [])


@pytest.mark.parametrize("folder", ["test", "no_label", "Unlabelled", "test_images", "to predict"])
@pytest.mark.parametrize("wrapper", ["", "pets/"])
def test_queries_may_lie_beside_class_folders(wrapper, folder):
    meant = {wrapper + c: (S, c) for c in ("cat", "dog")} | {wrapper + folder: (Q, None)}
    assert reading(meant) == (meant, ["unlabelled_folder"])


@pytest.mark.parametrize(
    "classes", ["bus train", "valid invalid", "test_tube train_station", "control test1 test2"]
)
def test_a_class_that_is_named_like_a_split_stays_one_with_a_warning(classes):
    meant = {name: (S, name) for name in classes.split()}
    assert reading(meant) == (meant, ["doubtful_class"])


@pytest.mark.parametrize(
    ("meant", "masks"),
    [
        (split("cap/train", S) | split("cap/test", Q), ["cap/ground_truth/dog"]),
        ({f"{c}/images": (S, c) for c in "ab"}, ["a/masks", "b/masks"]),
        (split("images", S), ["Masks/cat", "Masks/dog"]),
        (split("train", S), ["train_masks/cat"]),
    ],
)
def test_folders_of_masks_are_skipped_with_a_warning(meant, masks):
    assert reading([*meant, *masks]) == (meant, ["skipped_mask"])


def test_a_mask_beside_its_image_is_skipped_but_masked_faces_are_a_class():
    files = filled(["a", "b"])
    manifest = read(files | {"a/0_mask.png": files["a/0.png"]})
    assert (list(places(manifest)), codes(manifest)) == (list(files), ["skipped_mask"])
    faces = read(
        {f"{c}/1.png": image for c, image in zip(("mask", "no_mask"), files.values(), strict=True)}
    )
    assert (faces.classes, codes(faces)) == (["mask", "no_mask"], [])


def test_classes_with_folders_that_look_like_classes_get_a_warning_and_a_choice():
    groups = {"pets": ("cat", "dog"), "birds": ("owl", "tit")}
    meant = {
        f"{part}/{group}/{name}": (role, name)
        for part, role in (("train", S), ("test", Q))
        for group, names in groups.items()
        for name in names
    }
    manifest = read(filled(meant))
    assert (manifest.classes, codes(manifest)) == (["birds", "pets"], ["nested_classes"])
    (choice,) = manifest.layout.choices
    assert reading(meant, options=choice.parameters) == (meant, [])


@pytest.mark.parametrize(("known", "new"), [("known", "new"), ("训练集", "测试集")])
def test_class_folders_in_a_folder_of_any_name_get_a_warning_and_a_choice(known, new):
    meant = split(known, S) | {new: (Q, None)}
    manifest = read(filled(meant))
    assert codes(manifest) == ["nested_classes"]
    assert reading(meant, options=manifest.layout.choices[0].parameters) == (meant, [])


def test_folders_of_masks_that_are_named_after_their_classes_are_skipped():
    (image,) = filled(["a"]).values()
    for mask in ("{}_mask", "{} GT", "{0}/{0} GT"):
        images = ["{0}/{0}" if "/" in mask else "{}", mask]
        manifest = read({f"{each.format(c)}/1.png": image for c in "ab" for each in images})
        assert (manifest.classes, codes(manifest)) == (["a", "b"], ["skipped_mask"])
        assert len(manifest.images) == 2
    faces = read(dict.fromkeys(["face/1.png", "face_mask/1.png"], image))
    assert faces.classes == ["face", "face_mask"]


@pytest.mark.parametrize("both", ["cat dog", "cat|dog", "dog, cat"])
def test_a_class_that_is_made_of_other_classes_names_gets_a_warning(both):
    (warning,) = read(filled([both, "cat", "dog", "hot dog"])).warnings
    assert (warning.code, warning.files) == ("combined_labels", [f"{both}/0.png"])


def test_class_names_that_differ_in_case_or_space_get_a_warning():
    (warning,) = read(filled(["cat", "Cat", "sea lion", "sealion "])).warnings
    assert warning.code == "similar_labels"
    assert "'Cat' and 'cat'; 'sea lion' and 'sealion '" in warning.message


@pytest.mark.parametrize(
    ("folders", "code", "offered"),
    [
        (
            ["a/cat", "a/dog", "b/cat", "b/dog"],
            "ambiguous_layout",
            ["a b", "cat dog", "cat dog", "cat dog"],
        ),
        (
            [*split("x/train", S), "y/train/p", "y/train/q"],
            "ambiguous_layout",
            ["cat dog p q", "cat dog", "p q"],
        ),
        ([*split("val", Q), *split("test", Q)], "too_few_classes", ["cat dog"] * 3),
        (["control", "test"], "too_few_classes", ["control test"]),
        (
            [*split("train", S), "test/batch 1"],
            "unknown_query_class",
            ["cat dog", "batch 1 cat dog"],
        ),
        ([*split("train", S), "drafts"], "misplaced_image", ["cat dog"]),
        (["cat", "dog", "."], "misplaced_image", ["cat dog"] * 2),
        (["cat", "dog", *split("pets", S)], "ambiguous_layout", ["cat dog"] * 4),
        ([*split("train", S), "runs/classify/train"], "misplaced_image", ["cat dog"]),
        (["images", "masks"], "too_few_classes", []),
        (["train", "test1"], "misplaced_image", []),
    ],
)
def test_an_ambiguous_upload_is_refused_with_choices_that_work(folders, code, offered):
    problem = refused(files := filled(folders))
    assert problem.code == code
    assert set(folders) - {"."} <= set(problem.folders)
    classes = [read(files, options=choice.parameters).classes for choice in problem.choices]
    assert list(map(" ".join, classes)) == offered


def test_named_folders_overrule_the_rules_and_leave_the_rest_out():
    meant = split("test", S) | split("x/monday", Q) | {"x/tuesday": (Q, None)}
    options = {"support": ["test/"], "query": ["x/monday", "x\\tuesday"]}
    assert reading([*meant, *split("train", S)], options=options) == (meant, ["unused_folder"])
    assert refused(filled(meant), options={"query": ["x/friday"]}).code == "unknown_folder"
    assert "both" in refused(filled(meant), options={"query": ["x"], "support": ["x"]}).detail


def test_with_only_queries_named_the_rules_read_the_rest():
    meant = split("known", S) | {"today": (Q, None)}
    assert reading(meant, options={"query": ["today"]}) == (meant, [])


@pytest.mark.parametrize(
    ("folders", "others", "named"),
    [
        ([], ["cat.zip", "dog.tar.gz"], "Unpack them"),
        (["images/train", "images/val"], ["labels/train/0.txt", "labels/val/1.txt"], "detection"),
        (["train", "test"], [], "Nothing gives these images a class"),
        ([], ["data/train-00000-of-00001.parquet"], "packed inside other files"),
        ([], ["cat/1.cr2"], "is a camera RAW file"),
    ],
)
def test_a_layout_that_cannot_work_is_told_why(folders, others, named):
    assert named in refused(filled(folders) | dict.fromkeys(others, b"0 0.5 0.5")).detail


def test_someone_who_sent_class_fields_gets_no_advice_on_folders():
    with pytest.raises(ServiceError) as refusal:
        read(*form([("query", item) for item in filled(["cat"]).items()]))
    assert refusal.value.detail.endswith("and has none.")


def test_a_revision_knows_its_classes_whatever_they_are_called():
    parent = Inheritance(read(filled(["support/valid", "support/train"])).images, True)
    for meant in (
        {"valid": (Q, "valid"), "train": (Q, "train")},
        {"train": (Q, "train")},
        {"training_set/valid": (S, "valid"), "val/val/train": (Q, "train")},
    ):
        assert reading(meant, parent=parent) == (meant, [])
