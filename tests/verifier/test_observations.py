"""What one inspection reports, and where."""

from tests.verifier.harness import TRAINING, Lab, edited, line_of, program
from verifier import Observation, Version


def text_at(source: str, seen: Observation, role: str, depth: int = 0) -> str:
    place = seen.places[role][depth]
    return source.splitlines()[place.line - 1][place.column : place.end_column]


def test_every_fault_is_reported_and_each_only_once(lab: Lab) -> None:
    text = program("""
        layer = nn.Linear(3, 4)
        for _ in range(2):
            gate = layer(torch.randn(2, 3)).sigmoid()
            gate *= 2
            mask = torch.ones(4).expand(2, 4)
            mask += 1
            picked = (gate * mask).gather(1, torch.zeros(2, 1, dtype=torch.int16))
            gate.t().view(-1).sum().add(picked.sum()).backward()
    """)
    inspection = lab.inspect(text)
    assert inspection.outcome.ran
    assert sorted((fault.kind, fault.place.line) for fault in inspection.faults) == [
        ("expanded-write", line_of(text, "mask += 1")),
        ("index-dtype", line_of(text, "picked =")),
        ("saved-write", line_of(text, "gate *= 2")),
        ("view-stride", line_of(text, "gate.t()")),
    ]
    index = next(fault for fault in inspection.faults if fault.kind == "index-dtype")
    assert index.details == {"dtype": "int16", "operation": "gather", "argument": 2, "whole": True, "silent": False}


def test_places_are_stacks_with_columns(lab: Lab) -> None:
    text = program("""
        def clear(values):
            values.zero_()
        w, x = torch.randn(3, requires_grad=True), torch.randn(3)
        loss = 1 + torch.dot(w, x)
        clear(x)
        loss.backward()
    """)
    (fault,) = lab.inspect(text).faults
    assert [text_at(text, fault, "write", depth) for depth in (0, 1)] == ["values.zero_()", "clear(x)"]
    assert (text_at(text, fault, "saved"), text_at(text, fault, "born")) == ("torch.dot(w, x)", "torch.randn(3)")
    assert fault.details == {"saved_as": "input", "operation": "dot", "argument": 1, "silent": False}


def test_a_module_that_writes_is_named_by_its_construction(lab: Lab) -> None:
    text = edited(TRAINING, "nn.Tanh()", "nn.Tanh(), nn.ReLU(inplace=True)")
    (fault,) = lab.inspect(text).faults
    assert (text_at(text, fault, "module"), fault.details["saved_as"]) == ("nn.ReLU(inplace=True)", "output")


def test_a_write_that_no_backward_meets_is_no_fault(lab: Lab) -> None:
    text = TRAINING + "    unused = model(x).exp()\n    unused += 1\n    loss += 1\n"
    assert lab.inspect(text).faults == ()


def test_a_variable_is_graphless_only_if_it_always_is(lab: Lab) -> None:
    text = program("""
        def wrap(value):
            return Variable(value)
        layer = nn.Linear(2, 2)
        layer(wrap(layer(wrap(Variable(torch.ones(2)))))).sum().backward()
    """)
    seen = {(observation.kind, observation.place.line) for observation in lab.inspect(text).observations}
    assert seen == {("variable-cut", line_of(text, "return")), ("variable-no-graph", line_of(text, "layer(wrap"))}


def test_a_stale_forward_says_whether_its_leaves_are_trained(lab: Lab) -> None:
    text = edited(
        TRAINING,
        "for step",
        "shift = model[2].bias.exp()\nother = nn.Linear(1, 1).bias.exp()\nfor step",
        "x[:, :1]",
        "shift * other",
    )
    faults = {text_at(text, fault, "made"): fault.details for fault in lab.inspect(text).faults}
    assert {made: (details["owned"], details["stepped"]) for made, details in faults.items()} == {
        "model[2].bias.exp()": (True, True),
        "nn.Linear(1, 1).bias.exp()": (False, False),
    }


def test_a_fault_in_a_library_names_the_library_s_lines(lab: Lab) -> None:
    library = "def squash(w):\n    y = w.exp()\n    y += 1\n    return y\n"
    text = program("""
        import sys; sys.path.append("env/site-packages")
        from layers.gates import squash
        squash(torch.randn(3, requires_grad=True)).sum().backward()
    """)
    files = {"main.py": text.encode(), "env/site-packages/layers/gates.py": library.encode()}
    (fault,) = lab.session.inspect(Version(lab.root, files)).faults
    assert (str(fault.library["write"]), str(fault.library["saved"])) == ("layers/gates.py:3", "layers/gates.py:2")
    assert fault.place.line == line_of(text, "squash(torch")
