"""Graph layers that are written from one vertex's point of view. docs/vertex.md is the guide."""

from dy2st.vertex._display import set_display_config
from dy2st.vertex._graphs import BatchedGraph, Graph, HeterGraph
from dy2st.vertex._layer import Layer, translate
from dy2st.vertex._source import TranslationError

__all__ = [
    "BatchedGraph",
    "Graph",
    "HeterGraph",
    "Layer",
    "TranslationError",
    "set_display_config",
    "translate",
]
