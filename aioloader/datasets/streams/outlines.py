"""A stream's source and steps, without starting it."""

import functools

from aioloader.datasets.outlines import outline_of
from aioloader.datasets.streams.indexed import DatasetSource
from aioloader.datasets.streams.iterables import IterableSource, SequenceSource
from aioloader.datasets.streams.maps import Mapped, Transformed
from aioloader.datasets.streams.mixing import Mixed
from aioloader.datasets.streams.node import Node
from aioloader.display.outline import Outline, value_text


@functools.singledispatch
def outline_of_node(node: Node) -> Outline:
    """A step whose `describe` already says all there is to say."""
    upstream = node.inputs[0]
    step = node.describe().removeprefix(f"{upstream.describe()}.")
    outline = outline_of_node(upstream).then(step)
    return outline._replace(fields=None) if step.startswith("pack") else outline


def streamed(dataset: object, shuffle: bool) -> Outline:
    return outline_of(dataset).then(f"stream(shuffle={shuffle})")._replace(length=None)


@outline_of_node.register
def _of_dataset(node: DatasetSource) -> Outline:
    return streamed(node._dataset, node._shuffle)


@outline_of_node.register
def _of_sequence(node: SequenceSource) -> Outline:
    return Outline("Stream", f"{type(node._samples).__name__} of {len(node._samples):,}")


@outline_of_node.register
def _of_iterable(node: IterableSource) -> Outline:
    source = node._source
    return Outline("Stream", value_text(source) if node.is_function else type(source).__name__)


@outline_of_node.register
def _of_transformed(node: Transformed) -> Outline:
    return outline_of_node(node.inputs[0]).transformed(node._steps)


@outline_of_node.register
def _of_mapped(node: Mapped) -> Outline:
    outline = outline_of_node(node.inputs[0])
    if node.function is None:
        return outline
    if node.filters:
        return outline.then(f"filter({value_text(node.function)})")
    return outline.then(f"map({value_text(node.function)})")._replace(fields=None)


@outline_of_node.register
def _of_mixed(node: Mixed) -> Outline:
    options = (f"{name}={value_text(value)}" for name, value in node._recipe._asdict().items())
    return Outline("mix", ", ".join(options), parts=list(map(outline_of_node, node.inputs)))
