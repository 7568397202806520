"""A trace's places as a run would report them."""

from __future__ import annotations

from codemods.analysis.facts.trace import Event
from codemods.syntax.places import NodeAt


def place_of(event: Event) -> NodeAt:
    sites = [site for site in event.site.stack() if not site.source.is_stub] or [event.site]
    first, *callers = (NodeAt(site.source, site.node) for site in sites)
    return NodeAt(first.source, first.node, tuple(callers))
