"""A progress bar on standard error for runs and tunings."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

from tqdm import tqdm

from samplerlab.analysis.runs.progress import TaskProgress
from samplerlab.analysis.views.formatting import format_count
from samplerlab.cli.printing import print_first_prompt, print_text
from samplerlab.generation.schemas.errors import ModelChangedError, ServerError, ServerUnavailableError


@contextmanager
def show_progress_bar(task_name: str, notes: Sequence[str] = ()) -> Iterator[Callable[[TaskProgress], None]]:
    """Yield a progress listener. `notes` are printed at its first call, so a rejected request prints only its error."""
    interval, layout = 0.2 if sys.stderr.isatty() else 10, "{percentage:3.0f}% |{bar:20}| {desc}"
    with tqdm(total=1, bar_format=layout, mininterval=interval, miniters=0, delay=0.1, leave=False) as bar:
        shown_models, shown_notes, pending_notes = set(), set(), list(notes)

        def update_bar(progress: TaskProgress) -> None:
            if pending_notes:
                bar.clear()
                print_text(" ".join(pending_notes), file=sys.stderr)
                pending_notes.clear()
            for note in progress.server_notes:
                if note not in shown_notes:
                    shown_notes.add(note)
                    bar.clear()
                    print_text(note, file=sys.stderr)
            if progress.first_prompt and progress.first_prompt[0] not in shown_models:
                shown_models.add(progress.first_prompt[0])
                bar.clear()
                print_first_prompt(*progress.first_prompt)
            bar.set_description_str(
                progress.description + _describe_workers(progress.ray_worker_count) + progress.time_left_suffix,
                refresh=False,
            )
            bar.update(progress.fraction_done - bar.n)

        try:
            with redirect_stdout(sys.stderr):  # Ray logs lost workers to standard output, which is reserved for results
                yield update_bar
        except KeyboardInterrupt:
            bar.write(
                f"Stopped, with the work so far saved. The same command resumes the {task_name}.", file=sys.stderr
            )
            raise
        except (ServerUnavailableError, ModelChangedError) as error:
            if not shown_notes:
                raise
            raise ServerError(
                f"{error}. The finished texts are saved, and the same command resumes the {task_name}."
            ) from None


def _describe_workers(worker_count: int | None) -> str:
    if worker_count is None:
        return ""
    return f" on {format_count(worker_count, 'Ray worker')}" if worker_count else ", waiting for a Ray worker"
