"""The README's chart: our speed over stock's, as an SVG that reads on a light or a dark page."""

from typing import Any

BARS = {
    "annotate/tok2vec + tagger, paragraphs": "Tag paragraphs",
    "annotate/tok2vec + tagger, sentences": "Tag sentences",
    "annotate/NER, paragraphs": "Find entities",
    "annotate/parser, paragraphs": "Parse",
    "annotate/whole pipeline, paragraphs": "Whole pipeline, paragraphs",
    "annotate/whole pipeline, a sentence per call": "Whole pipeline, one sentence",
    "train/tagger": "Train a tagger",
    "train/textcat": "Train a text classifier",
    "train/ner": "Train NER",
    "train/parser": "Train a parser",
}
WIDTH, LEFT, LONGEST, TOP, STEP = 680, 224, 390, 40, 22


def draw(saved: dict[str, Any]) -> str:
    values = {row["name"]: row["values"] for row in saved["rows"]}
    speedups = {
        label: values[name]["stock"] / values[name]["ours"] for name, label in BARS.items() if name in values
    }
    unit, height = LONGEST / max(speedups.values()), TOP + STEP * len(speedups) + 24
    title = f"Times as fast as thinc's CupyOps, on an {saved['runs'][0]['card']}"
    parts = [
        f'<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>',
        f'<text x="16" y="24" font-weight="bold">{title}</text>',
    ]
    for i, (label, speedup) in enumerate(speedups.items()):
        y, length = TOP + STEP * i, round(unit * speedup)
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{label}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length}" height="16" fill="#2a7ab0"/>',
            f'<text x="{LEFT + length + 6}" y="{y + 13}">{speedup:.1f}x</text>',
        ]
    stock = round(LEFT + unit)
    parts += [
        f'<path d="M{stock} {TOP - 4}V{height - 24}" stroke="#222" stroke-dasharray="3"/>',
        f'<text x="{stock}" y="{height - 9}" text-anchor="middle">CupyOps</text>',
    ]
    size = f'width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13" fill="#222"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
