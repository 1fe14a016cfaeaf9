"""What `compare` finds. Its tables are drawn from these, and their fields are the keys of `--json`."""

from dataclasses import dataclass

# The keys of `Comparison.sides`.
CPU, STOCK, PLUGIN, EMULATOR = "cpu", "stock", "plugin", "emulator"


@dataclass(frozen=True)
class Coverage:
    """How much of the input a figure is for, from its start. A word is a token."""

    texts: int
    words: int


@dataclass(frozen=True)
class Speed(Coverage):
    words_per_second: float


@dataclass(frozen=True)
class ComponentTimes(Coverage):
    """In microseconds a word."""

    tokenizer_us: float
    components_us: dict[str, float]


@dataclass(frozen=True)
class Latency(Coverage):
    median_ms: float
    p95_ms: float


@dataclass(frozen=True)
class Figures:
    speed: Speed
    component_times: ComponentTimes
    latency: Latency
    peak_gpu_mib: float | None


@dataclass(frozen=True)
class Agreement:
    same: int
    total: int  # per text, the count of whichever run has more, so both missing and extra ones count


@dataclass(frozen=True)
class Difference:
    """The labels that two sides give to the same characters of a text. A side with none has an empty list."""

    kind: str
    start: int
    end: int
    excerpt: str
    cpu_labels: list[str]
    labels: list[str]


@dataclass(frozen=True)
class Example:
    origin: str
    excerpt: str
    differences: list[Difference]  # the first few


@dataclass(frozen=True)
class Likeness:
    """How a side's annotations compare with the CPU's."""

    agreement: dict[str, Agreement]
    differing_texts: int
    examples: list[Example]


@dataclass(frozen=True)
class Training:
    steps: int
    words_per_second: float | None
    repeats: bool


@dataclass(frozen=True)
class SideResult:
    name: str
    figures: Figures | None  # None on the emulator
    likeness: Likeness | None  # None on the CPU
    training: Training | None


@dataclass(frozen=True)
class Obstacle:
    component: str
    layer: str | None  # None if it is the component's own methods that were left as they are
    reason: str


@dataclass(frozen=True)
class Input:
    source: str | None  # None for the built-in sample
    texts: int
    is_cut: bool


@dataclass(frozen=True)
class Compared(Coverage):
    """The part of the input that every side annotated."""

    is_all: bool
    annotations: dict[str, int]  # how many of each kind the CPU made


@dataclass(frozen=True)
class Comparison:
    gpu: str | None
    gpu_problem: str | None
    pipeline: str | None
    precision: str
    batch_size: int
    input: Input
    compared: Compared
    sides: dict[str, SideResult]
    speed_up: dict[str, float]  # the plugin's words per second over those of each other side
    not_accelerated: list[Obstacle]
