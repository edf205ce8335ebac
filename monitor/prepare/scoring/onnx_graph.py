"""What an ONNX graph says of its model: the classes that it predicts, and the levels that it knows."""

from typing import Any

_CLASSES = ("classlabels_strings", "classlabels_ints", "classlabels_int64s")
_LEVELS = ("cats_strings", "keys_strings", "classes_strings")


def _listed(node: Any, attributes: tuple[str, ...]) -> list[Any]:
    held = [own for own in node.attribute if own.name in attributes]
    return [value for own in held for value in (*(text.decode() for text in own.strings), *own.ints)]


def classes_of(graph: Any) -> list[Any] | None:
    """The classes in the order of the scores' columns. The last node to name them speaks for the whole model."""
    from onnx.numpy_helper import to_array

    constants = {tensor.name: tensor for tensor in graph.initializer}
    winners = {node.output[0] for node in graph.node if node.op_type == "ArgMax"}
    for node in reversed(graph.node):
        if classes := _listed(node, _CLASSES):
            return classes
        if node.op_type == "ArrayFeatureExtractor" and node.input[0] in constants and node.input[1] in winners:
            return list(to_array(constants[node.input[0]]).ravel().tolist())
    return None


def levels_of(graph: Any, name: str) -> list[str]:
    """The words known to the first encoders that an input reaches."""
    reached, levels = {name}, list[str]()
    for node in graph.node:
        if reached.intersection(node.input):
            if known := _listed(node, _LEVELS):
                levels += known
            elif not any(own.name.startswith(("cats_", "keys_", "classlabels_")) for own in node.attribute):
                reached.update(node.output)
    return levels
