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
_OF_AN_OLD_TORCH = ("changed-meaning", "volatile")  # only reading knows whether the old meaning is the one meant


def blamed(seen: Observation, driver: Driver, stand_ins: Collection[str]) -> Observation | None:
    """The fault without the driver's own frames, or None if it may not be the project's."""

    def is_driver(place: Place) -> bool:
        return place.path == driver.path or place.path.startswith(f"{FOLDER}/")

    own_roles = {role for role, stack in seen.places.items() if stack and not is_driver(stack[0])}
    is_doubted = seen.kind in driver.unsure or seen.kind in _OF_AN_OLD_TORCH
    is_doubted |= seen.kind in HEALTH and not _is_unhealthy_by_itself(seen, own_roles)
    if is_doubted and seen.kind not in driver.trusted:
        return None
    if seen.harmless and seen.kind not in (*HEALTH, *_OF_AN_OLD_TORCH):
        return None
    if stand_ins and seen.kind not in _DESPITE_STAND_INS:
        return None
    stacks = [seen.places.get(role, ()) for role in (seen.main_role, *_OWN_ROLES.get(seen.kind, ()))]
    if not stacks[0] or any(stack and is_driver(stack[0]) for stack in stacks):
        return None
    own = {role: tuple(place for place in stack if not is_driver(place)) for role, stack in seen.places.items()}
    return replace(seen, places={role: stack for role, stack in own.items() if role in own_roles})


def _is_unhealthy_by_itself(seen: Observation, own_roles: Collection[str]) -> bool:
    """The other kinds of gradient health are about the loss and the optimizer, which are the driver's."""
    if seen.kind == "nan-gradient":
        return seen.details.get("stage") == "backward"
    if seen.kind == "idle-parameters":  # without a cut, other flags or another method may use them
        return "cut" in own_roles
    if seen.kind == "graph-cut":  # a whole loss may lack a graph only because the inputs do
        return "backward" in own_roles and bool(seen.details.get("term"))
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
    if seen.kind == "stale-forward" and any(function.name == "__init__" for function in functions):
        return False  # unlike a cache that a call fills, what a constructor computed is not made again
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
