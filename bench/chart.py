"""Each trainer's speed on each workload, as bars in an SVG file."""

from xml.etree import ElementTree

from bench.standings import TIMES, TITLES, Standing

COLOURS = dict(zip(TITLES, ["#0b62c4", "#e69f00", "#b8500a", "#3a9d7a", "#8a8f98"], strict=True))
WIDTH, LEFT, RIGHT, TOP, BAR, GAP = 760, 150, 60, 64, 12, 14


def draw(rows: list[Standing], machine: str) -> str:
    rows = [row for row in rows if row.comparable]
    height = TOP + sum(BAR * len(row.trainers) + GAP for row in rows)
    unit = (WIDTH - LEFT - RIGHT) / max([1, *(row.speed_up for row in rows)])
    svg = ElementTree.Element(
        "svg",
        {"font-family": "sans-serif", "font-size": "11"},
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {WIDTH} {height}",
        width=str(WIDTH),
    )

    def add(tag: str, text: str | None = None, **attributes: float | str) -> None:
        spelled = {
            key.replace("_", "-"): value if isinstance(value, str) else f"{value:.1f}"
            for key, value in attributes.items()
        }
        ElementTree.SubElement(svg, tag, spelled).text = text

    add("rect", width=WIDTH, height=height, fill="white")
    add("text", "Training speed, as a multiple of the fastest peer's", x=10, y=18, font_size=14)
    add("text", machine, x=10, y=34, fill="#555")
    for i, (name, title) in enumerate(TITLES.items()):
        add("rect", x=LEFT + 110 * i, y=43, width=10, height=10, fill=COLOURS[name])
        add("text", title, x=LEFT + 110 * i + 14, y=52)
    add("line", x1=LEFT + unit, x2=LEFT + unit, y1=TOP - 4, y2=height - 8, stroke="#ddd")

    y = TOP
    for row in rows:
        middle = y + BAR * len(row.trainers) / 2
        add("text", row.name, x=LEFT - 8, y=middle + 4, text_anchor="end", font_size=12)
        for name, one in row.trainers.items():
            speed = 0 if one.error else row.fastest_ms / one.step_ms
            add("rect", x=LEFT, y=y, width=speed * unit, height=BAR - 2, fill=COLOURS[name])
            label = f"{TITLES[name]} fails" if one.error else f"{speed:.2f}{TIMES}"
            add("text", label, x=LEFT + speed * unit + 4, y=y + BAR - 3, font_size=10)
            y += BAR
        y += GAP
    ElementTree.indent(svg)
    return ElementTree.tostring(svg, encoding="unicode") + "\n"
