"""The language server's delay and memory while someone types: `python -m benchmarks.editor CORPUS`.

CORPUS is a folder that holds the timm package. A copy is the workspace, and each of its model files of about 1,000
lines is edited in turn. No debounce is set, so the delay is from sending an edit to receiving its diagnostics.
"""

from __future__ import annotations

import argparse
import asyncio
import re
import shutil
import statistics
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import psutil
from lsprotocol import types
from pygls.lsp.client import LanguageClient

# Typed a character at a time and then deleted, so most states do not parse. The finished line has a bug.
TYPED = "w = torch.ones(1).expand(3); w += 1"
LINES = range(900, 1101)


class Typist:
    def __init__(self) -> None:
        self.client = LanguageClient("benchmark", "1")
        self.reports: asyncio.Queue[types.PublishDiagnosticsParams] = asyncio.Queue()
        self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: self.reports.put_nowait(params))
        self.client.feature(types.WINDOW_SHOW_MESSAGE)(lambda params: sys.exit(params.message))

    async def start(self, workspace: Path) -> None:
        await self.client.start_io(sys.executable, "-m", "gradmend", "lsp")
        [self.server] = psutil.Process().children()
        params = types.InitializeParams(
            types.ClientCapabilities(), root_uri=workspace.as_uri(), initialization_options={"debounceMs": 0}
        )
        await self.client.initialize_async(params)
        self.client.initialized(types.InitializedParams())

    async def stop(self) -> None:
        await self.client.shutdown_async(None)
        self.client.exit(None)
        await self.client.stop()

    async def edit(self, file: Path, count: int) -> tuple[list[float], list[float]]:
        """The milliseconds that each edit took, and the server's megabytes after it."""
        uri, text = file.as_uri(), file.read_text()
        forward = list(re.finditer(r"^    def forward\(.*:\n", text, re.MULTILINE))[-1]
        line = text.count("\n", 0, forward.end())
        text = f"{text[: forward.end()]}        \n{text[forward.end() :]}"
        self.client.text_document_did_open(
            types.DidOpenTextDocumentParams(types.TextDocumentItem(uri, "python", 0, text))
        )
        await self._report(uri, 0)
        delays, megabytes, codes = [], [], set()
        lengths = cycle([*range(1, len(TYPED)), *range(len(TYPED), 0, -1), 0])
        for version, length in enumerate(islice(lengths, count), 1):
            # The comment makes each text new, so that nothing can be answered from memory.
            where = types.Range(types.Position(line, 8), types.Position(line, 200))
            change = types.TextDocumentContentChangePartial(where, f"{TYPED[:length]}  # {version}")
            start = time.perf_counter()
            self.client.text_document_did_change(
                types.DidChangeTextDocumentParams(types.VersionedTextDocumentIdentifier(version, uri), [change])
            )
            codes |= {diagnostic.code for diagnostic in (await self._report(uri, version)).diagnostics}
            delays.append((time.perf_counter() - start) * 1000)
            megabytes.append(self.server.memory_info().rss / 1e6)
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri)))
        if "GM101" not in codes:
            sys.exit(f"the typed bug was not found in {file.name}, so the time says nothing")
        return delays, megabytes

    async def _report(self, uri: str, version: int) -> types.PublishDiagnosticsParams:
        while True:
            report = await asyncio.wait_for(self.reports.get(), 60)
            if (report.uri, report.version) == (uri, version):
                return report


async def measure(workspace: Path, edits: int) -> None:
    models = sorted((workspace / "timm/models").glob("[!_]*.py"))
    files = [file for file in models if file.read_bytes().count(b"\n") in LINES]
    typist = Typist()
    await typist.start(workspace)
    medians = {}
    for file in files:
        medians[file] = statistics.median((await typist.edit(file, 2 * len(TYPED)))[0])
    await typist.stop()
    ranked = sorted(files, key=medians.__getitem__)
    print(
        f"median delay in each of {len(files)} files:", ", ".join(f"{file.stem} {medians[file]:.0f}" for file in ranked)
    )
    print(f"median of those: {statistics.median(medians.values()):.0f} ms")

    typist, file = Typist(), ranked[len(ranked) // 2]
    await typist.start(workspace)
    await typist.edit(file, 2 * len(TYPED))
    before = sum(typist.server.cpu_times()[:2])
    delays, megabytes = await typist.edit(file, edits)
    cpu = (sum(typist.server.cpu_times()[:2]) - before) * 1000 / edits
    await typist.stop()
    slowest = statistics.quantiles(delays, n=20)[-1]
    print(
        f"{edits:,} edits of {file.name}: median {statistics.median(delays):.0f} ms, 95th percentile {slowest:.0f} ms"
    )
    print(f"the server's mean CPU time an edit: {cpu:.0f} ms")
    tenth = edits // 10
    print("peak MB in each tenth:", *(f"{max(megabytes[at : at + tenth]):.0f}" for at in range(0, edits, tenth)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--edits", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(options.corpus / "timm", Path(folder) / "timm", ignore=shutil.ignore_patterns("__pycache__"))
        asyncio.run(measure(Path(folder).resolve(), options.edits))


if __name__ == "__main__":
    main()
