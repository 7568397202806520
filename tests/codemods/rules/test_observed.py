"""What a run saw reaches the rules as positions, and gives fixes that only a run may apply."""

from typing import get_type_hints

import pytest

import verifier
from codemods import faults
from codemods.analysis.queries.age import Dating
from codemods.findings import Guess
from codemods.fixing import propose
from codemods.observations import Observation, Place
from codemods.project import Project
from codemods.rules import all_rules
from codemods.survey import Options, conclude, survey

PATH = "/p/main.py"


def place(text, fragment, columns):
    before = text[: text.index(fragment)]
    line, column = before.count("\n") + 1, len(before.rpartition("\n")[2])
    return Place(PATH, line, column, line, column + len(fragment)) if columns else Place(PATH, line)


@pytest.mark.parametrize("columns", [True, False])
@pytest.mark.parametrize(
    ("kind", "text", "roles", "details", "fixed"),
    [
        ("expanded-write", "w = make()\nw[0] = 1\n", {"write": "w[0]"}, {}, "w = make().clone()"),
        ("index-dtype", "y = t.gather(1, i)\n", {"use": "t.gather(1, i)"}, {"dtype": "int16"}, "i.long()"),
        ("view-stride", "y = t.view(-1)\n", {"use": "t.view(-1)"}, {}, "t.reshape(-1)"),
        ("variable-no-graph", "y = Variable(t)\n", {"call": "Variable(t)"}, {}, "y = t\n"),
        ("second-backward", "a.backward()\n", {"first": "a.backward()"}, {}, "retain_graph=True"),
        ("saved-write", "y = f(t)\ng(y)\n", {"write": "g(y)", "saved": "f(t)"}, {"saved_as": "output"}, "f(t).clone()"),
        (
            "saved-write",
            "y = f(t, t)\ng(t)\n",
            {"write": "g(t)", "saved": "f(t, t)"},
            {"saved_as": "input"},
            "f(t.clone(), t.clone())",
        ),
        (
            "stale-forward",
            "y = f(t)\nfor x in xs:\n    g(x, y).backward()\n",
            {"made": "f(t)", "backward": "g(x, y).backward()"},
            {"owned": True, "stepped": True},
            "xs:\n    y = f(t)\n",
        ),
    ],
)
def test_first_candidate(kind, text, roles, details, fixed, columns):
    project = Project.of_texts({PATH: text})
    places = {role: (place(text, fragment, columns),) for role, fragment in roles.items()}
    seen = [Observation(kind, places, details)]
    (finding,) = conclude([survey(project, PATH, Options(frozenset(all_rules())), seen)], Dating())
    source = project.source(PATH)
    assert finding.observed
    assert finding.fixes[0].guess is Guess.FACT
    assert fixed in source.edited(propose(finding, finding.fixes[0], source).edits).text


@pytest.mark.parametrize("kind", faults.KINDS)
def test_a_record_has_a_rule_and_the_place_that_the_verifier_points_at(kind):
    record = faults.KINDS[kind]
    assert verifier.Observation(kind, {}).main_role in get_type_hints(record)
    assert any(rule().observes(record()) for rule in all_rules().values())


def test_an_observation_that_lacks_its_place_is_passed_over():
    project = Project.of_texts({PATH: "y = t.view(-1)\n"})
    assert faults.record_of(project, Observation("view-stride", {"use": (Place(PATH, 1),)})).use.span.start == 4
    assert faults.record_of(project, Observation("view-stride", {"use": (Place(PATH, 9),)})) is None
    assert faults.record_of(project, Observation("a-later-kind", {"use": (Place(PATH, 1),)})) is None
