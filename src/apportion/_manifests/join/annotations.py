"""What the annotations of a piece of work ask of packing and of simulation."""

from msgspec.structs import replace

from apportion._manifests.annotations import LIMIT, RUN_TIME, MetadataReader, annotations_of
from apportion._manifests.jobs.job import Job
from apportion._manifests.objects import Object
from apportion._model.errors import InputWarning
from apportion._model.work import Work


def with_annotations(
    work: Work, obj: Object, job: Job | None, warnings: list[InputWarning]
) -> Work:
    """The object's own annotations outrank those of its job's first pod template."""
    if job and job.templates and (given := job.templates[0].spec.metadata.annotations):
        field = f"{job.specs[0].field}.metadata.annotations".lstrip(".")
        work = _as_asked(work, MetadataReader(obj, given, field))
    metadata = annotations_of(obj)
    work = _as_asked(work, metadata)
    warnings += metadata.misspelt()
    return work


def check_annotations(obj: Object, job: Job | None = None) -> None:
    """Raise what `with_annotations` would."""
    if job or obj.meta.annotations:
        with_annotations(Work(""), obj, job, [])


def _as_asked(work: Work, metadata: MetadataReader) -> Work:
    limit, run_time = metadata.number(LIMIT), metadata.duration(RUN_TIME)
    return replace(
        work,
        strategy=metadata.strategy() or work.strategy,
        limit=work.limit if limit is None else limit,
        run_time=work.run_time if run_time is None else run_time,
    )
