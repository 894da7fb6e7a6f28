"""A job's computing on Ray Data. The journal stays here, and so do calls to an API: one cap, and no key travels."""

import logging
import os
import tempfile
from collections.abc import Iterable, Sequence
from typing import Any

from carp.compiler.program import load
from carp.errors import require
from carp.jobs.running import Work, chunks, unfinished
from carp.journal import Journal
from carp.programs.base import finish
from carp.progress import bar
from carp.settings import LOCAL
from carp.storage import pack, unpack

ray = require("ray", "--ray, which runs only on Python 3.14,", extra="ray")

WAVE = 200_000
"""Texts that the cluster holds at once."""
BLOCK = 512


class Worker:
    """Gets the program's files from the object store, so machines need share no disk."""

    def __init__(self, files: Any, explain: bool, fields: Sequence[str] | None) -> None:
        self.folder = unpack(ray.get(files))
        self.work = Work(load(self.folder.name), explain, fields)

    def __call__(self, batch: Any) -> Any:
        import pyarrow

        texts, program = batch["text"].to_pylist(), self.work.program
        rows = dict(zip(texts, program.begin(texts, explain=self.work.explain), strict=True))
        rows = {text: row for text, row in rows.items() if program.lm_name.startswith(LOCAL) or not callable(row)}
        results = map(self.work.result, rows, finish(list(rows.values()), program.threads), strict=True)
        return pyarrow.Table.from_pylist([dict(zip(("key", "failed", "result"), row, strict=True)) for row in results])


def run_on_ray(work: Work, texts: Iterable[str], journal: Journal, address: str, rows: int) -> None:
    """Journal every text that needs no API. Ray replaces a worker that dies, and runs its blocks again."""
    import pyarrow

    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if not ray.is_initialized():
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, include_dashboard=False)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        work.program.save(folder)
        files = ray.put(pack(folder))
    gpus, cpus = (int(ray.cluster_resources().get(kind, 0)) for kind in ("GPU", "CPU"))
    cores = max(1, min(4, cpus // 2, *(int(n["Resources"]["CPU"]) for n in ray.nodes() if "CPU" in n["Resources"])))
    with bar("Classifying on Ray", rows) as progress:
        for wave in chunks(texts, len, WAVE):
            new = list(dict.fromkeys(text for chunk in chunks(wave, len) for text in unfinished(chunk, journal)))
            done = progress.n + len(wave)
            if blocks := [pyarrow.table({"text": block}) for block in chunks(new, len, BLOCK)]:
                results = ray.data.from_arrow(blocks).map_batches(
                    Worker,
                    fn_constructor_args=(files, work.explain, work.fields),
                    batch_format="pyarrow",
                    batch_size=None,
                    compute=ray.data.ActorPoolStrategy(min_size=1, max_size=gpus or max(1, cpus // cores)),
                    num_cpus=cores,
                    num_gpus=min(gpus, 1),
                )
                for batch in results.iter_batches(batch_size=None, batch_format="pyarrow"):
                    journal.add([(row["key"], row["failed"], row["result"]) for row in batch.to_pylist()])
                    progress.update(len(batch))
            progress.update(done - progress.n)
