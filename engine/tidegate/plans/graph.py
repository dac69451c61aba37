"""Finds a plan's cycles and its waves. networkx is slow to import, so that waits until it is needed."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from networkx import DiGraph

Needs = Mapping[str, Collection[str]]


def cycles(needs: Needs) -> list[list[str]]:
    """Returns one cycle of each tangle, from its first step in the plan. Each step of a cycle needs the next."""
    order = {step: index for index, step in enumerate(needs)}
    if all(order[need] < order[step] for step in needs for need in needs[step]):
        return []  # written in order, as most plans are

    import networkx

    graph = _graph(needs)
    found = []
    for tangle in networkx.strongly_connected_components(graph):
        first = min(tangle, key=order.__getitem__)
        if following := next((need for need in needs[first] if need in tangle), None):
            found.append([first, *networkx.shortest_path(graph, following, first)[:-1]])
    return found


def waves(needs: Needs) -> list[list[str]]:
    import networkx

    order = {step: index for index, step in enumerate(needs)}
    generations = networkx.topological_generations(_graph(needs).reverse(copy=False))
    return [sorted(wave, key=order.__getitem__) for wave in generations]


def _graph(needs: Needs) -> "DiGraph[str]":
    import networkx

    graph: DiGraph[str] = networkx.DiGraph()
    graph.add_nodes_from(needs)
    graph.add_edges_from((step, need) for step in needs for need in needs[step])
    return graph
