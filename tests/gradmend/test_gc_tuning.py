import gc

from codemods.project import Project
from codemods.source.text import Source
from gradmend.workers import gc_tuning


def test_sources_that_a_sweep_cannot_free_do_not_call_for_another(monkeypatch):
    sweeps = []
    monkeypatch.setattr(gc_tuning, "_SWEEP_CHARACTERS", 5)
    monkeypatch.setattr(gc, "get_threshold", lambda: (10**6, 4, 4))
    monkeypatch.setattr(gc, "unfreeze", lambda: sweeps.append(True))
    for name in ("set_threshold", "freeze", "collect"):
        monkeypatch.setattr(gc, name, lambda *_: None)
    project = Project("/", lambda path: Source(path, "#" * 10), lambda _: (), tuple)
    collector, held = gc_tuning.Collector(project), []
    for count, dropped in enumerate(("/a.py", "/b.py"), 1):
        held.append(project.source(dropped))
        project.forget(dropped)
        assert list(collector.preparing(["/c.py", "/d.py", "/e.py"]))
        assert len(sweeps) == count
