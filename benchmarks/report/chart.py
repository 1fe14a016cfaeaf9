"""The README's chart of the headlines, as an SVG."""

from html import escape

from .headlines import Headline, Headlines
from .tables import dates, machines, ratio

# All sizes are in pixels. The labels' column has room for DejaVu Sans, the widest of the common fonts.
WIDTH, MARGIN, TOP, BOTTOM = 880, 16, 68, 30
LABELS_START, BARS_START, LONGEST_BAR = 212, 566, 260
LINE_HEIGHT, BAR_HEIGHT, BASELINE, GROUP_GAP, RULE_ABOVE = 20, 15, 12, 10, 8
# The chart paints its own background, so it reads the same on a light page and on a dark one.
PAPER, INK, RULE, BAR = "#ffffff", "#1f2328", "#d0d7de", "#5aa2d8"


def _text(x: int, y: int, words: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}"{attributes}>{escape(words, quote=False)}</text>'


def _group(name: str, figures: list[Headline], top: int, pixels_per_gain: float) -> list[str]:
    parts = [
        f'<path d="M{MARGIN} {top - RULE_ABOVE}H{WIDTH - MARGIN}" stroke="{RULE}"/>',
        _text(MARGIN, top + BASELINE, name, ' font-weight="bold"'),
    ]
    for place, figure in enumerate(figures):
        gain = figure.gain
        y, length = top + LINE_HEIGHT * place, round(pixels_per_gain * gain)
        parts += [
            _text(LABELS_START, y + BASELINE, figure.label),
            f'<rect x="{BARS_START}" y="{y}" width="{length}" height="{BAR_HEIGHT}" fill="{BAR}"/>',
            _text(BARS_START + length + 6, y + BASELINE, ratio(gain), ' font-weight="bold"'),
        ]
    return parts


def draw(headlines: Headlines) -> str:
    figures = [figure for group in headlines.values() for figure in group]
    pixels_per_gain = LONGEST_BAR / max(1, *(figure.gain for figure in figures))
    rows = [figure.row for figure in figures]
    conditions = "Stock runs in float32, in one process. Pipelines get new text."
    parts = [
        _text(
            MARGIN, 26, "Times as fast as stock spaCy on the same GPU", ' font-size="15" font-weight="bold"'
        ),
        _text(MARGIN, 46, f"{conditions} {machines(rows)}, {dates(rows)}."),
    ]
    top = TOP
    for name, group in headlines.items():
        parts += _group(name, group, top, pixels_per_gain)
        top += LINE_HEIGHT * len(group) + GROUP_GAP
    end, stock = top - GROUP_GAP, round(BARS_START + pixels_per_gain)
    parts += [
        f'<path d="M{stock} {TOP - RULE_ABOVE}V{end}" stroke="{INK}" stroke-dasharray="3"/>',
        _text(stock, end + BASELINE + 2, "1x: stock spaCy", ' text-anchor="middle"'),
    ]
    height = end + BOTTOM
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    font = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>'
    paper = f'<rect width="{WIDTH}" height="{height}" rx="6" fill="{PAPER}" stroke="{RULE}"/>'
    return "\n".join([svg, paper, *parts, "</svg>\n"])
