"""Draw capture rates as a bar chart in SVG."""

from collections.abc import Iterator
from xml.etree import ElementTree

from capture_results import FIX, PREPARE, UNTOUCHED, Results

_COLOURS = {UNTOUCHED: "#a8b0b9", FIX: "#5b9bd5", PREPARE: "#17497d"}
_LEGEND = {UNTOUCHED: "untouched", FIX: "traceready fix", PREPARE: "traceready.prepare"}
_WIDTH, _HEIGHT = 760, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 744, 84, 306
_BAR = 34


def draw(results: Results) -> str:
    chart = _element(
        "svg",
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        font_family="Helvetica, Arial, sans-serif",
        font_size=12,
        fill="#24292f",
    )
    title = f"Share of {len(results.models)} models that capture correctly"
    chart.append(_element("title", title))
    chart.append(_element("rect", width=_WIDTH, height=_HEIGHT, fill="white"))
    chart.append(_element("text", title, x=_LEFT, y=26, font_size=16, font_weight="bold"))
    chart.extend([*_legend(results), *_grid(), *_bars(results)])
    ElementTree.indent(chart)
    return ElementTree.tostring(chart, encoding="unicode") + "\n"


def _element(tag: str, text: str | None = None, /, **attributes: object) -> ElementTree.Element:
    element = ElementTree.Element(tag)
    element.text = text
    for name, value in attributes.items():
        written = f"{value:.1f}" if isinstance(value, float) else str(value)
        element.set(name.replace("_", "-"), written)
    return element


def _level(percent: float) -> float:
    return _BOTTOM - (_BOTTOM - _TOP) * percent / 100


def _legend(results: Results) -> Iterator[ElementTree.Element]:
    for index, route in enumerate(results.routes):
        x = _LEFT + 130 * index
        yield _element("rect", x=x, y=40, width=12, height=12, fill=_COLOURS[route])
        yield _element("text", _LEGEND[route], x=x + 18, y=50)


def _grid() -> Iterator[ElementTree.Element]:
    for percent in range(0, 101, 25):
        y = _level(percent)
        yield _element("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, stroke="#e6e9ec")
        yield _element("text", f"{percent}%", x=_LEFT - 8, y=y + 4, text_anchor="end")


def _bars(results: Results) -> Iterator[ElementTree.Element]:
    groups = {target: [target] for target in results.targets} | {"all at once": results.targets}
    for index, (label, targets) in enumerate(groups.items()):
        centre = _LEFT + (_RIGHT - _LEFT) * (index + 0.5) / len(groups)
        yield _element("text", label, x=centre, y=_BOTTOM + 20, text_anchor="middle", font_size=14)
        for place, route in enumerate(results.routes):
            rate = results.rate(route, targets)
            x, y = centre + _BAR * (place - len(results.routes) / 2), _level(rate)
            size = {"width": _BAR - 2, "height": _BOTTOM - y}
            yield _element("rect", x=x + 1, y=y, **size, fill=_COLOURS[route])
            yield _element("text", f"{rate:.1f}", x=x + _BAR / 2, y=y - 5, text_anchor="middle")
