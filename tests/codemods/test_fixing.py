"""The fixer on its own: the rules here are plain replacements, so that each case is exactly what it says."""

import re

import pytest

import codemods.rewrites.render
from codemods.findings import Edit, Effect, Finding, Fix, Severity, Span
from codemods.fixing import Fixer
from codemods.project import Project
from codemods.rewrites.render import RewriteError

PATH = "/p/a.py"


class Replacing:
    """Stands for a `Checker`. Each rule is a pattern, and a function from its match to edits."""

    def __init__(self, text, rules):
        self.project = Project.of_texts({PATH: text})
        self.selected = {PATH: frozenset()}
        self.failures = {}
        self.overlay = lambda source, _=None: self.project.overlay(source)
        self.rules = rules

    def findings(self, observations=()):
        return [
            Finding(
                pattern,
                "",
                Severity.ERROR,
                Span(PATH, *match.span()),
                "",
                fixes=(Fix("", Effect.KEEPS, PATH, (edits, match)),),
            )
            for pattern, edits in self.rules.items()
            for match in re.finditer(pattern, self.project.source(PATH).text)
        ]


@pytest.fixture(autouse=True)
def plain_edits(monkeypatch):
    monkeypatch.setattr(codemods.rewrites.render, "edits_for", lambda fix, _: fix.rewrites[0](fix.rewrites[1]))


def becomes(text):
    return lambda match: [Edit(*match.span(), match.expand(text))]


def run(text, rules, approve=None):
    checker = Replacing(text, rules)
    outcome = Fixer(checker, Finding.choose_fix, approve).run()
    return checker.project.source(PATH).text, outcome, checker.failures


def test_an_overlapping_fix_waits_for_the_next_pass():
    text, outcome, _ = run("x = old(a)\n", {r"old\((\w+)\)": becomes(r"new(\1)"), r"\ba\b": becomes("b")})
    assert (text, len(outcome.histories[PATH].steps), outcome.remaining) == ("x = new(b)\n", 2, [])


def test_a_shared_edit_is_made_once():
    text, outcome, _ = run("x\nx\n", {"x": lambda match: [Edit(0, 0, "import m\n"), Edit(*match.span(), "m.y")]})
    assert (text, len(outcome.applied)) == ("import m\nm.y\nm.y\n", 2)


@pytest.mark.parametrize(
    ("replacement", "reason"),
    [
        ("f(", "would not parse"),
        ("break", "would not compile"),
        ("f(k=1, k=2)", "would not compile"),
        ("bad", "nothing"),
    ],
)
def test_a_fix_that_breaks_the_file_is_dropped_alone(replacement, reason):
    text, outcome, _ = run("bad\nold\n", {"bad": becomes(replacement), "old": becomes("new")})
    [left] = outcome.remaining
    assert (text, left.fixes) == ("bad\nnew\n", ())
    assert reason in left.advice


def test_a_statement_that_could_not_be_read_is_never_altered():
    assert run("print old\nold\n", {"old": becomes("new")})[0] == "print old\nnew\n"


def test_a_refused_rewrite_gives_its_reason():
    def refuse(_):
        raise RewriteError("it is inside a lambda")

    assert run("x\n", {"x": refuse})[1].remaining[0].advice == "not fixed: it is inside a lambda"


@pytest.mark.parametrize(
    ("edits", "cause"), [(becomes("_x"), "did not settle"), (lambda _: 1 / 0, "ZeroDivisionError")]
)
def test_a_faulty_rule_leaves_the_file_as_it_was(edits, cause):
    text, outcome, failures = run("a\n", {r"\ba": becomes("x"), "x": edits})
    assert (text, outcome.applied, outcome.histories) == ("a\n", [], {})
    assert [finding.code for finding in outcome.remaining] == [r"\ba"]
    assert cause in failures[PATH].reason


def test_a_declined_fix_is_not_offered_again_though_it_has_moved():
    asked = []

    def approve(proposal):
        asked.append(proposal.finding.code)
        return proposal.finding.code != "keep"

    text, outcome, _ = run("a\nkeep\n", {"a": becomes("bb"), "bb": becomes("ccc"), "keep": becomes("lost")}, approve)
    assert (text, asked) == ("ccc\nkeep\n", ["a", "keep", "bb"])
    [left] = outcome.remaining
    assert (left.span, outcome.in_original(left).span) == (Span(PATH, 4, 8), Span(PATH, 2, 6))


def test_a_deeply_nested_file_is_not_handed_to_libcst():
    text = f"old\nx = {' + '.join('1' * 400)}\n"
    fixed, outcome, _ = run(text, {"old": becomes("new")})
    assert fixed == text
    assert "nested more than" in outcome.remaining[0].advice


def test_two_fixes_do_not_take_the_same_unused_name():
    def hoist(match):
        name = "kept_2" if "kept" in match.string else "kept"
        return [Edit(*match.span(), f"{name} = {match[1]}")]

    assert run("draw(1)\ndraw(2)\n", {r"draw\((\d)\)": hoist})[0] == "kept = 1\nkept_2 = 2\n"
