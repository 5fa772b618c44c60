"""The README's bar chart."""

from pathlib import Path

ROW, LEFT, WIDTH = 30, 240, 380


def draw(path: Path, title: str, bars: dict[str, float]) -> None:
    """Its colours read on a light page and on a dark one."""
    parts = [f'<text y="16" font-weight="600">{title}</text>']
    for row, (name, value) in enumerate(bars.items(), start=1):
        top, width = row * ROW, round(WIDTH * value / max(bars.values()))
        colour = "#2f81f7" if name.startswith("poller") else "#8b949e"
        parts += [
            f'<text y="{top + 16}">{name}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{width}" height="22" rx="3" fill="{colour}"/>',
            f'<text x="{LEFT + width + 8}" y="{top + 16}">{round(value, -3):,.0f}</text>',
        ]
    size = f'width="{LEFT + WIDTH + 80}" height="{(len(bars) + 1) * ROW}"'
    style = 'font-family="system-ui, sans-serif" font-size="14" fill="#768390"'
    body = "\n".join(parts)
    path.write_text(f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>\n{body}\n</svg>\n')
