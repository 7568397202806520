"""What a run saw reaches the rules as positions, and gives fixes that only a run may apply."""

import pytest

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
    (finding,) = conclude([survey(project, PATH, Options(frozenset(all_rules())), seen)])
    source = project.source(PATH)
    assert finding.observed
    assert finding.fixes[0].guess is Guess.FACT
    assert fixed in source.edited(propose(finding, finding.fixes[0], source).edits).text
