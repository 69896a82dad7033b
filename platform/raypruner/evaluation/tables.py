"""Tables that read well in a terminal, in MLflow and in the docs."""

from collections.abc import Sequence


def markdown(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [[" ".join(str(cell).split()).replace("|", "\\|") for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def figure(name: str, value: float | None) -> str:
    """Format cuts as percentages, and other shares to three places."""
    if value is None:
        return "-"
    return f"{value:.1%}" if "cut" in name else f"{value:.3f}"


def with_interval(name: str, mean: float, low: float, high: float) -> str:
    ends = f"{100 * low:.0f}–{100 * high:.0f}" if "cut" in name else f"{low:.2f}–{high:.2f}"
    return f"{figure(name, mean)} ({ends})"
