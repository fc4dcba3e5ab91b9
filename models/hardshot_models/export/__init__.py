"""A classifier as a zip that runs offline, with onnxruntime, numpy and Pillow alone."""

import io
import json
import re
import zipfile
from collections.abc import Sequence
from importlib.resources import files

from hardshot_models.classifier import FittedClassifier
from hardshot_models.export.graph import onnx_graph
from hardshot_models.inspector import Inspector
from hardshot_models.spec.acceptance import NOTHING, Acceptance
from hardshot_models.spec.errors import ModelsError
from hardshot_models.spec.estimates import Estimate

GRAPH_PRECISION = "float32"
_SPEC_OF_THE_LOADER = ("errors.py", "image_files.py")


def export_zip(
    classifier: FittedClassifier | Inspector,
    acceptance: Acceptance = NOTHING,
    sample_range: Sequence[float] | None = None,
    accuracy: Estimate | None = None,
) -> bytes:
    """`acceptance` says which predictions are `accepted`. The `accuracy` is only written down.

    `sample_range` gives the values that were black and white in its deep images, if it had any.
    """
    model, library = classifier.model, files("hardshot_models")
    encoder, about = model.encoder, dict[str, object]()
    if isinstance(classifier, Inspector):
        encoder, stages = classifier.encoder, [classifier.stage]
        if encoder.precision != GRAPH_PRECISION:
            raise ModelsError(
                f"This inspector's threshold holds only in {encoder.precision}. To export it, "
                f"fit it with a predictor whose runtime is torch-{GRAPH_PRECISION}."
            )
        about = {"normal": classifier.normal, "false_alarms": classifier.false_alarms}
    else:
        used = filter(None, [classifier, classifier.standard])
        stages = [own.stage for each in used for own in each.stage.encoders]
    settings = about | {
        "classes": classifier.classes,
        "stages": stages,
        "image_size": encoder.size if encoder.inspects else encoder.image_size,
        "tile": encoder.tiles,
        "region": encoder.region,
        "sample_range": sample_range,
        "threshold": acceptance.threshold,
        "class_thresholds": acceptance.class_thresholds,
        "accuracy": accuracy and accuracy.model_dump(),
        "notes": model.card.notes,
        "data": [use.model_dump(include={"name", "credit", "terms"}) for use in model.card.data],
    }
    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        archive.writestr("classifier.onnx", onnx_graph(classifier, acceptance))
        archive.writestr("classifier.json", json.dumps(settings, indent=1) + "\n")
        for name in ("README.md", "example.py"):
            archive.writestr(name, (library / "export" / f"{name}.txt").read_bytes())
        archive.writestr("loader/__init__.py", "")
        # The library's own image loader travels with the graph, so that both see the same pixels.
        modules = {name: library / "spec" / name for name in _SPEC_OF_THE_LOADER}
        modules |= {f"images/{file.name}": file for file in (library / "images").iterdir()}
        for name in sorted(name for name in modules if name.endswith(".py")):
            source = re.sub(
                r"hardshot_models\.(spec\.)?", "loader.", modules[name].read_text("utf-8")
            )
            archive.writestr(f"loader/{name}", source)
    return output.getvalue()
