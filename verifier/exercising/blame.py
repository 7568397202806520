"""Holds back what a driver's made-up inputs, loss or optimizer may have caused."""

from __future__ import annotations

import ast
from collections.abc import Collection
from dataclasses import replace

from verifier.exercising.drivers import FOLDER, Driver
from verifier.exercising.sources import Sources
from verifier.exercising.units import Unit
from verifier.observations import HEALTH, Observation, Place

# By kind, the further roles that must be the project's own doing.
_OWN_ROLES = {"saved-write": ("saved",), "leaf-write": ("born",), "expanded-write": ("view",)}
# A stand-in's result has a made-up dtype, shape and graph. It is fresh memory, so a write to it is as it seems.
_DESPITE_STAND_INS = ("saved-write", "view-write", "leaf-write", "grad-output-write", "overlapping-write")


def blamed(seen: Observation, driver: Driver, stand_ins: Collection[str]) -> Observation | None:
    """The fault without the driver's own frames, or None if it may not be the project's."""

    def is_driver(place: Place) -> bool:
        return place.path == driver.path or place.path.startswith(f"{FOLDER}/")

    is_doubted = seen.kind in driver.unsure or (seen.kind in HEALTH and not _is_unhealthy_by_itself(seen))
    if (is_doubted and seen.kind not in driver.trusted) or (seen.harmless and seen.kind not in HEALTH):
        return None
    if stand_ins and seen.kind not in _DESPITE_STAND_INS:
        return None
    stacks = [seen.places.get(role, ()) for role in (seen.main_role, *_OWN_ROLES.get(seen.kind, ()))]
    if not stacks[0] or any(stack and is_driver(stack[0]) for stack in stacks):
        return None
    own = {role: tuple(place for place in stack if not is_driver(place)) for role, stack in seen.places.items()}
    return replace(seen, places={role: stack for role, stack in own.items() if not is_driver(seen.places[role][0])})


def _is_unhealthy_by_itself(seen: Observation) -> bool:
    """The other kinds of gradient health are about the loss and the optimizer, which are the driver's."""
    if seen.kind == "nan-gradient":
        return seen.details.get("stage") == "backward"
    return seen.kind in ("unregistered-layers", "false-freeze")


def may_be_reset(seen: Observation, unit: Unit, sources: Sources) -> bool:
    """Whether the caller has a way to clear, between steps, the state that carried a graph from one to the next."""
    frames = [place for role in ("made", "use") for place in seen.places.get(role, ())]
    functions = {
        node
        for place in frames
        for node in ast.walk(sources.tree(place.path) or ast.Module([], []))
        if isinstance(node, ast.FunctionDef) and node.lineno <= place.line <= (node.end_lineno or 0)
    }
    names = {name for function in functions for name in _stored(function)}
    for tree in (tree for name in names for tree in sources.mentioning(f".{name}", unit.path)):
        others = [node for node in tree.body if not isinstance(node, ast.ClassDef)]
        others += [item for node in tree.body if isinstance(node, ast.ClassDef) for item in node.body]
        resetters = (node for node in others if node not in functions and getattr(node, "name", "") != "__init__")
        if any(names & _stored(node) for node in resetters):
            return True
    return not names or any(len(function.args.args) > 2 and function.args.defaults for function in functions)


def _stored(tree: ast.AST) -> set[str]:
    """The attributes that it assigns, fills, empties or detaches."""
    found = set()
    for node in ast.walk(tree):
        is_store = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        if isinstance(node, ast.Attribute) and is_store:
            found.add(node.attr)
        is_changed = is_store or getattr(node, "attr", "") in ("append", "clear", "detach_", "zero_", "pop")
        if isinstance(node, ast.Attribute | ast.Subscript) and is_changed and isinstance(node.value, ast.Attribute):
            found.add(node.value.attr)
    return found
