"""Generates and scores the texts of trials. Measurements that are already in the record are reused."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pyarrow as pa

from samplerlab.analysis.grading.output import ModelOutput
from samplerlab.analysis.prompts.prompt_set import PromptSet
from samplerlab.analysis.prompts.table import Prompt
from samplerlab.analysis.runs import parts, units
from samplerlab.analysis.runs.checkpoints import CheckpointStore, ResumeState
from samplerlab.analysis.runs.execution import execute_units
from samplerlab.analysis.runs.identity import hash_value
from samplerlab.analysis.runs.manifest import RunPlan
from samplerlab.analysis.tuning.goals import SampleRecord, TuningGoal
from samplerlab.analysis.tuning.record import PromptMeasurement, Trial, TuningRecord
from samplerlab.analysis.tuning.replay import TokenizedText
from samplerlab.analysis.workers.pool import WorkerPool
from samplerlab.analysis.workers.worker import ProgressCallback, Worker
from samplerlab.samplers.chain import Chain

_MAX_MEASUREMENTS_WITH_TEXTS, _MAX_TEXTS_PER_MEASUREMENT = 4, 4  # stored per trial


def derive_seed(plan: RunPlan, offset: int) -> int:
    return (plan.seed + offset) % 2**64


class TrialEvaluator:
    """`on_progress` receives the tokens of the running batches, and raises to cancel.

    `save` is called after each batch.
    """

    def __init__(
        self,
        pool: WorkerPool,
        record: TuningRecord,
        plan: RunPlan,
        prompts: PromptSet,
        goal: TuningGoal,
        on_progress: ProgressCallback,
        save: Callable[[], None],
        output_directory: Path,
    ) -> None:
        self._pool, self._record, self._plan, self._prompts, self._goal = pool, record, plan, prompts, goal
        self._on_progress, self._save, self._output_directory = on_progress, save, output_directory
        measurements = [(trial.chain, item) for trial in record.trials for item in trial.measurements]
        measurements.sort(key=lambda pair: bool(pair[1].texts))  # if families share a chain, prefer the copy with texts
        self._measurements = {(chain, item.round_index, item.prompt_index): item for chain, item in measurements}
        self._references: dict[int, Any] = {}

    def measure_trials(self, trials: Sequence[Trial], prompt_indices: Sequence[int], round_index: int) -> None:
        """Add a measurement to each of `trials` for each prompt. All trials share a seed, which changes every round."""
        chains, earlier = list(dict.fromkeys(trial.chain for trial in trials)), [trial.measurements for trial in trials]
        plan = self._plan.model_copy(update={"seed": derive_seed(self._plan, round_index)})
        batch_size = max(1, self._record.texts_per_part // (len(chains) * plan.samples))
        batches = [
            tuple(prompt_indices[start : start + batch_size]) for start in range(0, len(prompt_indices), batch_size)
        ]
        parsed = list(map(Chain.parse, chains))
        missing = {
            batch: partial(units.generate_texts, plan, self._index_prompts(batch), parsed, 0)
            for batch in batches
            if any((chain, round_index, prompt) not in self._measurements for chain in chains for prompt in batch)
        }

        def assign_measurements() -> None:
            """Update the trials in prompt order, regardless of the order in which batches finish."""
            for trial, previous in zip(trials, earlier, strict=True):
                new = filter(
                    None, (self._measurements.get((trial.chain, round_index, prompt)) for prompt in prompt_indices)
                )
                trial.measurements = [_drop_excess_texts(item, index) for index, item in enumerate([*previous, *new])]

        def report_progress(fractions_done: Mapping[tuple[int, ...], float]) -> None:
            prompts_done = sum(len(batch) * fraction for batch, fraction in fractions_done.items())
            self._on_progress(prompts_done * len(chains) * plan.samples * (plan.max_tokens or 0))

        def save_batch(batch: tuple[int, ...], texts: pa.Table) -> None:
            self._score_batch(texts, chains, round_index)
            assign_measurements()
            self._save()

        assign_measurements()
        if self._goal.needs_reference:
            self._read_references([prompt for batch in missing for prompt in batch])
        stores = {batch: self._open_checkpoint_store(chains, batch, round_index) for batch in missing}
        execute_units(
            self._pool,
            missing,
            stores,
            report_progress,
            partial(self._record.record_environment, plan.models[0]),
            save_batch,
        )

    def tokenize_first_text(self, measurement: PromptMeasurement) -> TokenizedText:
        """Tokenize the first text of `measurement` for a replay. An empty text gets one token, so it has a position."""
        prompt, tokens = self._tokenize_text(measurement.prompt_index, measurement.texts[0])
        return prompt, tokens or (0,)

    def tokenize_references(self, prompt_indices: Sequence[int], token_count: int) -> list[TokenizedText]:
        """Tokenize the references of `prompt_indices` in order, until they total at least `token_count` tokens."""
        texts: list[TokenizedText] = []
        for prompt in prompt_indices:
            if sum(len(ids) for _, ids in texts) < token_count:
                self._read_references([prompt])
                texts.append((self._tokenize_text(prompt, "")[0], tuple(self._references[prompt].token_ids.tolist())))
        return texts

    def _open_checkpoint_store(
        self, chains: Sequence[str], prompt_indices: Sequence[int], round_index: int
    ) -> CheckpointStore:
        """The search is deterministic, so a resumed search forms the same batch and finds its files."""
        stem = f"round{round_index}-{hash_value((chains, prompt_indices))}"
        keys = list(product(range(len(chains)), prompt_indices, range(self._plan.samples)))
        return CheckpointStore(self._output_directory, stem, parts.TEXT_SCHEMA, lambda: keys)

    def _score_batch(self, texts: pa.Table, chains: Sequence[str], round_index: int) -> None:
        rows, count = list(texts.to_pandas().itertuples()), self._plan.samples
        for samples in (rows[start : start + count] for start in range(0, len(rows), count)):
            chain, prompt_index = chains[samples[0].setting_index], samples[0].prompt_index
            reference = SampleRecord.from_row(self._references[prompt_index]) if self._goal.needs_reference else None
            self._measurements[chain, round_index, prompt_index] = PromptMeasurement(
                round_index=round_index,
                prompt_index=prompt_index,
                **self._goal.score_samples(
                    list(map(SampleRecord.from_row, samples)), prompt_index, reference
                )._asdict(),
                token_count=sum(len(row.token_ids) for row in samples),
                truncated_count=sum(ModelOutput.from_row(row).is_incomplete for row in samples),
                texts=[row.text for row in samples[:_MAX_TEXTS_PER_MEASUREMENT]],
            )

    def _read_references(self, prompt_indices: Sequence[int]) -> None:
        unread = {
            prompt: partial(
                units.score_references,
                self._plan,
                self._index_prompts([prompt]),
                [self._prompts.references[prompt]],
                ResumeState(),
            )
            for prompt in prompt_indices
            if prompt not in self._references
        }
        for prompt, table, _ in self._pool.run_units(unread, lambda fractions_done: self._on_progress(0)):
            self._references[prompt] = next(table.to_pandas().itertuples())

    def _tokenize_text(self, prompt_index: int, text: str) -> TokenizedText:
        return self._pool.run_unit(
            partial(_tokenize_on_worker, self._plan, self._prompts.prompts[prompt_index], text), self._on_progress
        )

    def _index_prompts(self, prompt_indices: Sequence[int]) -> units.IndexedPrompts:
        return {index: self._prompts.prompts[index] for index in prompt_indices}


def _tokenize_on_worker(
    plan: RunPlan, prompt: Prompt, text: str, worker: Worker, on_progress: ProgressCallback
) -> TokenizedText:
    return tuple(worker.model.encode_prompt(prompt, plan.prompt_options)), tuple(worker.model.vocab.encode(text))


def _drop_excess_texts(measurement: PromptMeasurement, index: int) -> PromptMeasurement:
    return (
        measurement.model_copy(update={"texts": []})
        if measurement.texts and index >= _MAX_MEASUREMENTS_WITH_TEXTS
        else measurement
    )
