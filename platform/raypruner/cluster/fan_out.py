"""Working through sources in order: in this process, or on Ray Data where there are many."""

import logging
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any, Literal, cast

from raypruner.cluster.session import ray_session
from raypruner.logs.locations import is_pipe
from raypruner.logs.source import Source
from raypruner.support.console import say
from raypruner.support.extras import is_installed
from raypruner.support.prefetch import FanOut, in_process

RayUse = Literal["auto", "always", "never"]

# Below these, one process is done before a cluster has paid for its start.
_LOCAL_BYTES, _S3_FILES = 2 * 2**30, 500
_MOST_TASKS = 1024
_BATCH_BYTES = 2**22


@contextmanager
def ray_fan_out(ray: RayUse = "auto") -> Iterator[FanOut]:
    """Yield a fan-out that moves to Ray Data once the sources are large. All its calls share one cluster."""
    with ExitStack() as session:

        def fan_out(work: Callable[[Any], Iterator[Any]], sources: Sequence[Source]) -> Iterator[Any]:
            if not uses_ray(sources, ray):
                yield from in_process(work, sources)
                return
            session.enter_context(ray_session())
            say(f"reading {len(sources):,} sources on Ray Data")
            for result in _on_ray(work, sources):
                # A worker hands back a source that is on this node's disk alone.
                yield from work(result) if isinstance(result, Source) else [result]

        yield fan_out


def uses_ray(sources: Sequence[Source], ray: RayUse) -> bool:
    files = [file for source in sources for file in source.files]
    if ray != "auto" or len(sources) < 2:
        return ray == "always" and not any(map(is_pipe, files))
    # Compressed logs unpack to about five times their size.
    sizes = [
        f.stat().st_size * (5 if f.suffix in (".gz", ".zst", ".parquet") else 1) for f in files if isinstance(f, Path)
    ]
    return (sum(sizes) >= _LOCAL_BYTES or len(files) - len(sizes) >= _S3_FILES) and is_installed("ray")


def _on_ray(work: Callable[[Any], Iterator[Any]], sources: Sequence[Source]) -> Iterator[Any]:
    import ray

    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_options.preserve_order = True
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    rows = [{"source": pickle.dumps(source)} for source in sources]
    tasks = min(len(rows), _MOST_TASKS, 8 * max(1, int(ray.cluster_resources().get("CPU", 1))))
    with ray.data.DataContext.current(context):
        results = ray.data.from_items(rows, override_num_blocks=tasks).flat_map(
            cast(Any, _work_on_row), fn_args=[work, Path.cwd()]
        )
    for row in results.iter_rows():
        yield from map(pickle.loads, pickle.loads(row["results"]))


def _work_on_row(row: dict[str, Any], work: Callable[[Source], Iterator[Any]], folder: Path) -> Iterator[Any]:
    source = pickle.loads(row["source"])
    is_visible = not isinstance(source.files[0], Path) or (folder / source.files[0]).is_file()
    batch, size = [], 0
    with chdir(folder if folder.is_dir() else "."):  # paths are relative to the driver's folder
        for result in work(source) if is_visible else [source]:
            batch.append(pickle.dumps(result))
            size += len(batch[-1])
            if size > _BATCH_BYTES:
                yield {"results": pickle.dumps(batch)}
                batch, size = [], 0
    yield {"results": pickle.dumps(batch)}
