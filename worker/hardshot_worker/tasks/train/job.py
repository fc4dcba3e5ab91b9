"""The train job: from a stored data set to a new, unpromoted model version."""

import contextlib
import functools
from pathlib import Path

import torch

from hardshot.db.tables import TrainingRow
from hardshot.errors import InvalidError, UnavailableError
from hardshot.jobs.kinds import Plan
from hardshot.storage import references, scratch, versions
from hardshot.storage.backend import Backend
from hardshot_models.data.loading import Loader
from hardshot_models.devices import keep_freed_memory
from hardshot_models.model import load_model
from hardshot_models.spec.errors import EncoderUnavailableError, ModelsError
from hardshot_models.training import run
from hardshot_worker.attempt import Attempt
from hardshot_worker.tasks.train.compare import compare_with_baseline
from hardshot_worker.tasks.train.datasets import cached_embeddings, open_stored
from hardshot_worker.tasks.train.reporter import Reporter

_SECONDS_BETWEEN_CHECKPOINTS = 20


class Train:
    def __init__(self, backend: Backend, device: torch.device) -> None:
        self._backend, self._device = backend, device
        keep_freed_memory()

    def __call__(self, attempt: Attempt) -> None:
        scratch.remove_abandoned()
        try:
            with scratch.scratch_folder() as folder:
                self._train(attempt, folder)
        except torch.OutOfMemoryError as error:
            detail = (
                "A training step does not fit in the GPU's memory, and a smaller one would change "
                "the result. Ask for smaller images or fewer shots, or free the GPU and resume."
            )
            raise UnavailableError("out_of_memory", detail) from error
        except EncoderUnavailableError as error:
            raise UnavailableError("encoder_unavailable", str(error)) from error
        except ModelsError as error:
            raise InvalidError("training_failed", str(error)) from error

    def _train(self, attempt: Attempt, folder: Path) -> None:
        backend, out = self._backend, folder / "model"
        with backend.db.read() as session:
            row = session.get_one(TrainingRow, attempt.claim.job_id)
        assert row.dataset_id is not None
        plan, dataset = Plan.model_validate(row.plan), open_stored(backend, row.dataset_id)
        base = row.base_version_id and versions.fetch_version(
            backend, row.base_version_id, folder / "base"
        )
        out.mkdir()
        if row.checkpoint_key:
            with contextlib.suppress(FileNotFoundError):  # A backup may lack it: start again.
                (out / run.CHECKPOINT_FILE).write_bytes(backend.blobs.read(row.checkpoint_key))

        reporter, embedding_cache = (
            Reporter(attempt, row),
            functools.partial(cached_embeddings, attempt),
        )
        card = run.train(
            [dataset],
            out,
            plan.recipe,
            backbone=None if base else plan.backbone,
            learner=plan.learner,
            image_size=plan.image_size,
            base=base or None,
            simulated_episodes=backend.settings.simulated_episodes,
            seed=plan.seed,
            notes=" ".join(
                [f"Trained on {dataset.name} with '{plan.recipe.strategy}'.", *row.notes]
            ),
            device=self._device.type,
            progress=reporter.progress,
            _hooks=run.ServiceHooks(
                embedding_cache, reporter.checkpoint, _SECONDS_BETWEEN_CHECKPOINTS
            ),
        )
        loader = Loader(
            load_model(out).to(self._device),
            [dataset],
            reporter.progress,
            embedding_cache=embedding_cache,
        )
        comparison = compare_with_baseline(backend, row, loader, out, plan.recipe.shots)

        with versions.stored(backend, out, card) as owner, backend.db.exclusive() as session:
            version = versions.add_version(session, owner, row.name, card)
            freed = reporter.finish(
                session, model_version_id=version.id, comparison=comparison.model_dump(mode="json")
            )
        references.collect(backend, freed)
