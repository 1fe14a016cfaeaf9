"""`cuda-ops compare`: gathers the pipeline and the texts, runs each side, and gives what was found."""

from tempfile import TemporaryDirectory

from rich.progress import Progress
from spacy.tokens import DocBin

from ..acceleration import check_precision
from ..activation import deactivate
from ..corpus.errors import InputError
from ..corpus.reading import Source
from ..device.cuda import gpu
from ..device.emulator.host_compiler import compiler_problem
from .agreement import count_annotations, measure_likeness
from .options import Options
from .passes import make_progress, showing
from .results import CPU, PLUGIN, Compared, Comparison, Input, SideResult
from .sample import sample_texts, train_sample_pipeline
from .sides import Side, choose_sides
from .texts import Reading, check_lengths, read_texts
from .train import Schedule, choose_schedule, label, train, trainable_components
from .trial import Outcome, Trial
from .user_code import import_code, reporting_failure
from .workload import Workload, plan_workload

# One copy of the sample is too little work to time a GPU.
_SAMPLE_COPIES_ON_GPU = 100


def run_comparison(options: Options) -> Comparison:
    _check_options(options)
    problem = gpu.problem()
    reading = _read(options, has_gpu=not problem)
    if problem and (missing := compiler_problem()):
        raise InputError(f"there is no GPU to compare with: {problem}. {missing}.")
    if options.code:
        import_code(options.code)
        # If the user's file switched the plugin on, the stock side would run on it too.
        deactivate()

    with TemporaryDirectory() as scratch, make_progress() as progress:
        if options.pipeline is None:
            train_sample_pipeline(progress).to_disk(scratch)
        pipeline = scratch if options.pipeline is None else options.pipeline
        sides = choose_sides(pipeline, not problem, options.precision, options.batch_size)
        return _compare_sides(sides, reading, options, problem, progress)


def _check_options(options: Options) -> None:
    try:
        check_precision(options.precision)
    except ValueError as error:
        raise InputError(f"--{error}.") from None
    if options.texts is None and options.field is not None:
        raise InputError("--field is for your own texts: compare PIPELINE TEXTS.")


def _read(options: Options, has_gpu: bool) -> Reading:
    if options.texts is None:
        return Reading(sample_texts() * (_SAMPLE_COPIES_ON_GPU if has_gpu else 1), is_cut=False)
    source = Source(options.texts, options.field, options.format, options.encoding)
    return read_texts(source, options.max_words)


def _compare_sides(
    sides: list[Side], reading: Reading, options: Options, problem: str | None, progress: Progress
) -> Comparison:
    schedule = choose_schedule(not problem, options.cpu_seconds) if options.with_training else None
    with reporting_failure("the CPU side"), showing(progress, "CPU: trying the pipeline"):
        workload, batch_size, labelled = _prepare(sides[0], reading, options, schedule, not problem)

    outcomes: dict[str, Outcome] = {}
    results: dict[str, SideResult] = {}
    origins = [text.origin for text in reading.texts]
    for side in sides:
        with reporting_failure(f"the {side.name} side"):
            outcome = outcomes[side.key] = Trial(side, workload, progress).run()
        with reporting_failure(f"training on the {side.name} side"):
            training = train(side, labelled, schedule, progress) if schedule else None
        likeness = None if side.key == CPU else measure_likeness(outcomes[CPU].docs, outcome.docs, origins)
        results[side.key] = SideResult(side.name, outcome.figures, likeness, training)

    cpu = outcomes[CPU]
    is_all = workload.compared == workload.texts
    return Comparison(
        gpu=None if problem else gpu.card_name(),
        gpu_problem=problem,
        pipeline=options.pipeline,
        precision=options.precision,
        batch_size=batch_size,
        input=Input(str(options.texts) if options.texts else None, len(reading.texts), reading.is_cut),
        compared=Compared(len(cpu.docs), cpu.n_words, is_all, count_annotations(cpu.docs)),
        sides=results,
        speed_up=_speed_up(results),
        not_accelerated=outcomes[sides[-1].key].obstacles,
    )


def _prepare(
    cpu: Side, reading: Reading, options: Options, schedule: Schedule | None, has_gpu: bool
) -> tuple[Workload, int, DocBin]:
    """Refuses what the pipeline cannot do. Gives the work, its batch size, and any docs to train on."""
    with cpu.open() as nlp:
        check_lengths(reading.texts, nlp.max_length)
        if schedule and not trainable_components(nlp):
            raise InputError(f"--train needs a trainable component, and {options.pipeline} has none.")
        workload = plan_workload(nlp, [text.content for text in reading.texts], options.cpu_seconds, has_gpu)
        return workload, nlp.batch_size, label(nlp, workload.compared, schedule) if schedule else DocBin()


def _speed_up(results: dict[str, SideResult]) -> dict[str, float]:
    speeds = {key: side.figures.speed.words_per_second for key, side in results.items() if side.figures}
    if PLUGIN not in speeds:
        return {}
    return {key: speeds[PLUGIN] / speed for key, speed in speeds.items() if key != PLUGIN}
