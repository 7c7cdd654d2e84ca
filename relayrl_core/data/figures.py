"""Writes figures for people to read."""


def format_figure(value: float, usual: str = ".2f") -> str:
    """In the `usual` format, unless that would hide a small number's first three digits or spell out a huge one."""
    text, significant = format(value, usual), f"{value:.3g}"
    if abs(value) >= 1e12:
        return f"{value:.6g}"
    return significant if abs(value) < 1 and float(text) != float(significant) else text


def format_share(share: float) -> str:
    """As a percentage, which is 0% or 100% only if the share is."""
    text = f"{100 * share:.3g}"
    return f"{100 * share:.8g}%" if text == "100" else f"{text}%"
