"""Medians and ratios, as a Markdown table and as a chart. `samples[figure][kind]` is a list of values."""

from statistics import median
from xml.sax.saxutils import escape

from .peers import Peer
from .targets import Greenroom

PANEL_WIDTH, BAR_PITCH, COLUMNS = 430, 19, 2
LABEL_WIDTH, BAR_WIDTH = 165, 190


def number(value):
    return (
        f"{float(f'{value:.3g}'):,.{0 if value >= 100 or value == int(value) else 1 if value >= 10 else 2}f}"
    )


def _lower_is_better(figure):
    return figure.endswith(" ms")


def _lead(figure, by_kind):
    """How many times better Greenroom is than the best peer. To answer a prompt, a peer must run agents."""
    peers = [k for k in by_kind if issubclass(k, Peer) and (k.runs_agents or "first delta" not in figure)]
    if not peers or Greenroom not in by_kind:
        return ""
    best = (min if _lower_is_better(figure) else max)(peers, key=lambda kind: median(by_kind[kind]))
    ours, theirs = median(by_kind[Greenroom]), median(by_kind[best])
    over, under = (theirs, ours) if _lower_is_better(figure) else (ours, theirs)
    return f"{over / under:,.1f}× {best.name}" if under else ""  # noqa: RUF001


def _cell(values):
    if not values:
        return ""
    return number(median(values)) + f" ({number(min(values))} to {number(max(values))})" * (len(values) > 1)


def table(samples):
    kinds = list(dict.fromkeys(kind for by_kind in samples.values() for kind in by_kind))
    rows = [["", *(kind.name for kind in kinds), "Against the best peer"]]
    for figure, by_kind in samples.items():
        rows.append([figure, *(_cell(by_kind.get(kind)) for kind in kinds), _lead(figure, by_kind)])
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    padded = [[column[0], "-" * len(column[0]), *column[1:]] for column in padded]
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*padded, strict=True))


def chart(samples):
    """A panel of bars for each figure that a peer has too. Its colours suit light and dark pages."""
    panels = {figure: by_kind for figure, by_kind in samples.items() if _lead(figure, by_kind)}
    height = 42 + BAR_PITCH * max(map(len, panels.values()))
    parts = []
    for index, (figure, by_kind) in enumerate(panels.items()):
        title = escape(figure[0].upper() + figure[1:]) + " (less is better)" * _lower_is_better(figure)
        parts.append(
            f'<g transform="translate({index % COLUMNS * PANEL_WIDTH} {index // COLUMNS * height})">'
        )
        parts.append(f'<text y="16" font-size="13" font-weight="600">{title}</text>')
        medians = {kind: median(values) for kind, values in by_kind.items()}
        for row, (kind, value) in enumerate(medians.items()):
            y, length = 26 + row * BAR_PITCH, max(round(value / max(medians.values()) * BAR_WIDTH), 1)
            colour = "#2da44e" if issubclass(kind, Greenroom) else "#a3abb5"
            parts.append(
                f'<text y="{y + 11}">{escape(kind.name)}</text>'
                f'<rect x="{LABEL_WIDTH}" y="{y}" width="{length}" height="14" rx="2" fill="{colour}"/>'
                f'<text x="{LABEL_WIDTH + length + 6}" y="{y + 11}">{number(value)}</text>'
            )
        parts.append("</g>")
    size = f'width="{COLUMNS * PANEL_WIDTH}" height="{-(-len(panels) // COLUMNS) * height}"'
    box = f'viewBox="0 0 {COLUMNS * PANEL_WIDTH} {-(-len(panels) // COLUMNS) * height}"'
    style = 'font-family="system-ui, sans-serif" font-size="12" fill="#737d88"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {box} {style} role="img">'
    return "\n".join([head, "<title>Greenroom beside other servers</title>", *parts, "</svg>\n"])
