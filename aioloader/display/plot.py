"""Where each stage's time went, as a bar for each."""

from collections.abc import Sequence
from typing import NamedTuple

from aioloader.display import markup

# Told apart with any colour vision, and on white as on black.
_COLOURS = {"working": "#2f7fd1", "waiting for input": "#e69f00", "held back": "#9a9a9a"}
_WIDTH, _LEFT, _BAR_WIDTH = 660, 84, 420
_TOP, _ROW, _BAR_HEIGHT = 28, 26, 18


class Bar(NamedTuple):
    name: str
    seconds: tuple[float, float, float] | None
    """Working, waiting for input and held back. None for a stage with nothing to do."""
    is_bottleneck: bool


def svg(bars: Sequence[Bar], elapsed: float) -> str:
    bottom = _TOP + _ROW * len(bars)
    shapes, x = [], _LEFT
    for name, colour in _COLOURS.items():
        shapes.append(f'<rect x="{x}" y="5" width="11" height="11" fill="{colour}"/>')
        shapes.append(_text(x + 16, 15, name))
        x += 40 + 7 * len(name)
    for row, bar in enumerate(bars):
        shapes += _bar(bar, _TOP + _ROW * row, elapsed)
    for quarter in range(5 if elapsed else 0):
        x = _LEFT + _BAR_WIDTH * quarter // 4
        shapes.append(f'<path d="M{x} {bottom - 4}v5" stroke="currentColor"/>')
        shapes.append(_text(x, bottom + 15, _time(elapsed * quarter / 4), 'text-anchor="middle"'))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 22}" '
        f'width="{_WIDTH}" style="max-width:100%" role="img" aria-label="Time in each stage" '
        f'font-family="system-ui,sans-serif" font-size="12" fill="currentColor">{"".join(shapes)}'
        "</svg>"
    )


def _bar(bar: Bar, top: int, elapsed: float) -> list[str]:
    baseline, weight = top + 13, 'font-weight="bold"' * bar.is_bottleneck
    shapes = [_text(_LEFT - 8, baseline, bar.name, f'text-anchor="end" {weight}')]
    if bar.seconds is None or not elapsed:
        return [*shapes, _text(_LEFT, baseline, "nothing to do", 'opacity=".7"')]
    place = f'y="{top}" height="{_BAR_HEIGHT}"'
    shapes.append(f'<rect x="{_LEFT}" {place} width="{_BAR_WIDTH}" opacity=".08"/>')
    x, whole = float(_LEFT), max(elapsed, sum(bar.seconds))
    for (state, colour), seconds in zip(_COLOURS.items(), bar.seconds, strict=True):
        width = _BAR_WIDTH * seconds / whole
        title = f"<title>{markup.escaped(bar.name)}: {state} {_time(seconds)}</title>"
        shapes.append(
            f'<rect x="{x:.1f}" {place} width="{width:.1f}" fill="{colour}">{title}</rect>'
        )
        x += width
    remark = f"{bar.seconds[0] / whole:.0%}" + ", the bottleneck" * bar.is_bottleneck
    return [*shapes, _text(_LEFT + _BAR_WIDTH + 8, baseline, remark, weight)]


def _text(x: int, y: int, text: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{markup.escaped(text)}</text>'


def _time(seconds: float) -> str:
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"
