"""What a run finds, and its file. Nothing here imports thinc, which would start CUDA."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

AGREES, DIFFERS, RAISES, CRASHES, NOT_RUN = "agrees", "differs", "raises", "crashes", "not run"


class Outcome(NamedTuple):
    verdict: str
    how: str = ""

    @property
    def is_difference(self):
        return self.verdict not in (AGREES, NOT_RUN)


@dataclass
class Results:
    backend: str
    # The card, the versions and the time, as a benchmark's run has them.
    machine: dict
    checks: list[str]
    # For each op, the checks that apply to it.
    ops: dict[str, dict[str, Outcome]]
    lacking: list[str]

    def save(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        Path(folder, f"{self.backend}.json").write_text(json.dumps(asdict(self)) + "\n", encoding="utf8")

    @classmethod
    def load(cls, path):
        results = cls(**json.loads(path.read_text(encoding="utf8")))
        for outcomes in results.ops.values():
            outcomes.update({check: Outcome(*outcome) for check, outcome in outcomes.items()})
        return results
