"""Joining two stages' ONNX graphs, so that the later one runs only for an image in doubt."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx import GraphProto


def go_on_if_in_doubt(first: "GraphProto", later: "GraphProto") -> None:
    """Change `first`, whose last output says whether to go on, and whose others are those of
    `later`. Weights that both have, such as the encoder's, are kept once."""
    from onnx import helper  # noqa: PLC0415  # As slow to import as the exporter.

    in_doubt, results = first.output.pop().name, [each.name for each in first.output]
    ours = {each.name: each for each in first.initializer}
    for place in reversed(range(len(later.initializer))):
        if (weights := later.initializer[place]) == ours.get(weights.name):
            del later.initializer[place]
    own = {each.name for each in later.initializer} | {n for e in later.node for n in e.output}
    _rename(later, lambda name: f"later/{name}" if name and name in own else name)
    _rename(first, lambda name: f"first/{name}" if name in results else name)
    del later.input[:]

    stay = helper.make_graph([], "stay", [], first.output)
    for name, kept, final in zip(results, stay.output, first.output, strict=True):
        stay.node.append(helper.make_node("Identity", [kept.name], [f"stay/{name}"]))
        kept.name, final.name = f"stay/{name}", name
    first.node.append(
        helper.make_node("If", [in_doubt], results, then_branch=later, else_branch=stay)
    )


def _rename(graph: "GraphProto", renamed: Callable[[str], str]) -> None:
    for node in graph.node:
        node.input[:], node.output[:] = [*map(renamed, node.input)], [*map(renamed, node.output)]
    for value in (*graph.output, *graph.value_info):
        value.name = renamed(value.name)
    for weights in graph.initializer:
        weights.name = renamed(weights.name)
