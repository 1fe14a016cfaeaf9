"""The README's chart: our speed over stock's, as an SVG that reads on a light or a dark page."""

from .headlines import Headline

WIDTH, LEFT, LONGEST, TOP, STEP = 720, 224, 330, 40, 22


def draw(headlines: list[Headline]) -> str:
    unit, height = LONGEST / max(each.speedup for each in headlines), TOP + STEP * len(headlines) + 24
    title = "Times as fast as thinc's CupyOps on the same card"
    parts = [
        f'<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>',
        f'<text x="16" y="24" font-weight="bold">{title}</text>',
    ]
    for i, each in enumerate(headlines):
        y, length = TOP + STEP * i, round(unit * each.speedup)
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{each.label}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length}" height="16" fill="#2a7ab0"/>',
            f'<text x="{LEFT + length + 6}" y="{y + 13}">{each.speedup:.1f}x</text>',
            f'<text x="{WIDTH - 16}" y="{y + 13}" text-anchor="end" fill="#666">{each.card}</text>',
        ]
    stock = round(LEFT + unit)
    parts += [
        f'<path d="M{stock} {TOP - 4}V{height - 24}" stroke="#222" stroke-dasharray="3"/>',
        f'<text x="{stock}" y="{height - 9}" text-anchor="middle">CupyOps</text>',
    ]
    size = f'width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13" fill="#222"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
