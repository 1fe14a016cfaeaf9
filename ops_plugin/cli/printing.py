"""Prints a `Comparison`, for people or as JSON."""

import io
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict

from rich.console import Console
from rich.table import Table

from .results import CPU, PLUGIN, STOCK, Agreement, Comparison, Figures, SideResult, Training
from .terminal import harmless

# A card is done with fewer words in a few milliseconds, so their time would mostly be that of starting.
FEWEST_TIMED_WORDS = 5000


def print_json(comparison: Comparison) -> None:
    print(json.dumps(asdict(comparison), indent=2))


def print_report(comparison: Comparison) -> None:
    # The user's texts may have characters that the terminal's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    console = Console(markup=False, emoji=False, highlight=False)
    for part in _parts(comparison):
        if isinstance(part, Table):
            console.print(part)
        else:
            console.print(harmless(part), soft_wrap=True)


def _parts(comparison: Comparison) -> Iterator[str | Table]:
    """Tables, and lines of plain text."""
    timings = (_speeds, _component_times) if _is_timed(comparison) else ()
    for section in (_verdict, _setting, *timings, _obstacles, _agreement, _examples, _training):
        if parts := list(section(comparison)):
            yield from [*parts, ""]


def _is_timed(comparison: Comparison) -> bool:
    return bool(comparison.gpu) and (_words_read(comparison) or 0) >= FEWEST_TIMED_WORDS


def _verdict(comparison: Comparison) -> Iterator[str]:
    if _is_timed(comparison):
        yield (
            f"In nlp.pipe, the plugin is {comparison.speed_up[STOCK]:.1f} times as fast as stock CuPy, "
            f"and {comparison.speed_up[CPU]:.1f} times as fast as the CPU."
        )
    elif comparison.gpu:
        yield (
            f"{_words_read(comparison):,} words are too few to time. "
            f"For speeds, give at least {FEWEST_TIMED_WORDS:,}, or better some tens of thousands."
        )
    else:
        yield "There is no GPU to time. The kernels ran on the CPU emulator, which shows only agreement."
    likeness, n_texts = [*comparison.sides.values()][-1].likeness, comparison.compared.texts
    if likeness and likeness.agreement:
        n_same = n_texts - likeness.differing_texts
        yield f"The plugin's annotations are the same as the CPU's on {n_same:,} of {n_texts:,} texts."


def _setting(comparison: Comparison) -> Iterator[str]:
    if comparison.gpu:
        yield f"GPU: {comparison.gpu}"
    else:
        yield f"No GPU: {comparison.gpu_problem}."
    yield f"Pipeline: {comparison.pipeline or 'a small one, trained on the built-in sample'}"
    yield f"Batch size: {comparison.batch_size:,}. The plugin's precision: {comparison.precision}"

    given, compared = comparison.input, comparison.compared
    source = {None: "the built-in sample", "-": "standard input"}.get(given.source, given.source)
    n_words = _words_read(comparison)
    yield f"Texts: {given.texts:,}{f' ({n_words:,} words)' if n_words else ''} from {source}"
    if given.source is None and comparison.gpu:
        yield "The sample repeats a few texts, which caches make quick. For true speeds, give your own."
    if given.is_cut:
        yield "The rest was left unread. --max-words reads more."
    if not compared.is_all:
        slowest = "CPU" if comparison.gpu else "emulator"
        yield f"The {slowest} had time for the first {compared.words:,} words. --cpu-seconds gives it longer."


def _words_read(comparison: Comparison) -> int | None:
    """Words are tokens, so their number is known only if some side has taken all the texts."""
    if comparison.compared.is_all:
        return comparison.compared.words
    plugin = comparison.sides.get(PLUGIN)
    return plugin.figures.speed.words if plugin and plugin.figures else None


class _SidesTable(Table):
    """A column for each side. If it has gains and there is a GPU, another sets the plugin against stock."""

    def __init__(self, comparison: Comparison, heading: str, has_gains: bool = True) -> None:
        super().__init__(heading)
        self._sides = comparison.sides
        self._has_gains = has_gains and PLUGIN in self._sides
        for side in self._sides.values():
            self.add_column(side.name, justify="right", no_wrap=True)
        if self._has_gains:
            self.add_column("Over stock", justify="right", no_wrap=True)

    def add_cells(self, name: str, cell_of: Callable[[SideResult], str], gain: float | None = None) -> None:
        cells = [cell_of(side) for side in self._sides.values()]
        self.add_row(harmless(name), *cells, *([f"{gain:.1f}x"] if gain else []))

    def add_rate(self, name: str, rate_of: Callable[[SideResult], float | None]) -> None:
        self.add_cells(name, lambda side: _number(rate_of(side), decimals=0), self._ratio(rate_of))

    def add_time(self, name: str, time_in: Callable[[Figures], float]) -> None:
        def time_of(side: SideResult) -> float | None:
            return time_in(side.figures) if side.figures else None

        ratio = self._ratio(time_of)
        self.add_cells(name, lambda side: _number(time_of(side), decimals=2), 1 / ratio if ratio else None)

    def add_count(self, name: str, count_in: Callable[[Figures], float | None]) -> None:
        def cell_of(side: SideResult) -> str:
            count = count_in(side.figures) if side.figures else None
            return "" if count is None else f"{count:,.0f}"

        self.add_cells(name, cell_of)

    def _ratio(self, value_of: Callable[[SideResult], float | None]) -> float | None:
        """The plugin's value over stock's."""
        if not self._has_gains:
            return None
        plugin, stock = value_of(self._sides[PLUGIN]), value_of(self._sides[STOCK])
        return plugin / stock if plugin and stock else None


def _number(value: float | None, decimals: int) -> str:
    return "" if value is None else f"{value:,.{decimals}f}"


def _speeds(comparison: Comparison) -> Iterator[Table]:
    table = _SidesTable(comparison, "On new text")
    table.add_rate(
        "Words per second", lambda side: side.figures.speed.words_per_second if side.figures else None
    )
    table.add_count("Words timed", lambda figures: figures.speed.words)
    table.add_count("Peak GPU memory, MiB", lambda figures: figures.peak_gpu_mib)
    table.add_section()
    table.add_time("One call, median ms", lambda figures: figures.latency.median_ms)
    table.add_time("One call, 95% within ms", lambda figures: figures.latency.p95_ms)
    table.add_count("Calls timed", lambda figures: figures.latency.texts)
    table.add_count("Words in a call", lambda figures: figures.latency.words / figures.latency.texts)
    yield table


def _component_times(comparison: Comparison) -> Iterator[str | Table]:
    def time_of(component: str) -> Callable[[Figures], float]:
        return lambda figures: figures.component_times.components_us[component]

    table = _SidesTable(comparison, "Microseconds a word")
    table.add_time("tokenizer", lambda figures: figures.component_times.tokenizer_us)
    on_cpu = comparison.sides[CPU].figures
    assert on_cpu, "the CPU is always timed"
    for name in on_cpu.component_times.components_us:
        table.add_time(name, time_of(name))
    table.add_section()
    table.add_count("Words timed", lambda figures: figures.component_times.words)
    yield table
    yield "Each component ran alone. In nlp.pipe the plugin's components also share work."


def _obstacles(comparison: Comparison) -> Iterator[str]:
    yield "Not accelerated:" if comparison.not_accelerated else "Every component was accelerated."
    for obstacle in comparison.not_accelerated:
        layer = f"the layer {obstacle.layer} of " if obstacle.layer else ""
        yield f"  {layer}{obstacle.component}, since {obstacle.reason}"


def _agreement(comparison: Comparison) -> Iterator[str | Table]:
    def share_of(kind: str) -> Callable[[SideResult], str]:
        count = f"{comparison.compared.annotations.get(kind, 0):,}"
        return lambda side: format_share(side.likeness.agreement.get(kind)) if side.likeness else count

    likenesses = [side.likeness for side in comparison.sides.values() if side.likeness]
    kinds = dict.fromkeys(kind for likeness in likenesses for kind in likeness.agreement)
    if not kinds:
        yield "The pipeline made none of the annotations that are compared."
        return
    table = _SidesTable(comparison, "The same as on the CPU", has_gains=False)
    for kind in kinds:
        table.add_cells(kind, share_of(kind))
    yield table


def format_share(agreement: Agreement | None) -> str:
    if agreement is None:
        return "none"
    # Rounded down, so that 100.00% means no difference at all.
    return f"{10_000 * agreement.same // agreement.total / 100:.2f}%"


def _examples(comparison: Comparison) -> Iterator[str]:
    for side in comparison.sides.values():
        if not side.likeness or not side.likeness.differing_texts:
            continue
        count = f"{side.likeness.differing_texts:,} of {comparison.compared.texts:,}"
        yield f"{side.name} differs from the CPU on {count} texts, such as:"
        for example in side.likeness.examples:
            yield f"  {example.origin}: {example.excerpt}"
            for each in example.differences:
                labels = f"CPU: {_labels(each.cpu_labels)}; {side.name}: {_labels(each.labels)}"
                yield f'    {each.kind}, "{each.excerpt}": {labels}'


def _labels(labels: Sequence[str]) -> str:
    return " and ".join(labels) or "none"


def _training(comparison: Comparison) -> Iterator[Table]:
    def training_of(side: SideResult) -> Training:
        assert side.training, "every side trains if the CPU does"
        return side.training

    if not comparison.sides[CPU].training:
        return
    table = _SidesTable(comparison, "On its own annotations")
    if comparison.gpu:
        table.add_rate("Words trained per second", lambda side: training_of(side).words_per_second)
    table.add_cells("Steps", lambda side: str(training_of(side).steps))
    table.add_cells("Same weights twice", lambda side: "yes" if training_of(side).repeats else "no")
    yield table
