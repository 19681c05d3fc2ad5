"""A `Need`, as its JSON, in words. It imports nothing heavy, since the command line uses it too."""

from __future__ import annotations

import math
from typing import Any


def explain(need: dict[str, Any]) -> str:
    """Such as: The next call would have had to reserve $0.0152. A total of $0.42 would let it go on."""
    remedy = _remedy(need)
    return f"{_obstacle(need)}. A {remedy} would let it go on." if remedy else f"{_obstacle(need)}."


def _obstacle(need: dict[str, Any]) -> str:
    if need["limit"] == "steps":
        return "It has too few steps left for another call"
    unit = "tokens" if need["limit"] == "tokens" else "usd"
    sentence = f"The next call would have had to reserve {_amount(unit, need[unit])}"
    if (with_checkpoint := need[f"{unit}_with_checkpoint"] or 0) > need[unit]:
        sentence += f" ({_amount(unit, with_checkpoint)} with room for a checkpoint after it)"
    return sentence


def _remedy(need: dict[str, Any]) -> str:
    if totals := [_amount(limit, total) for limit, total in need["totals"].items()]:
        return f"total of {' and '.join(totals)}"
    return " and a ".join(map(_daily_total, need["daily_totals"]))


def _daily_total(cap: dict[str, Any]) -> str:
    owner = next((f" for {kind} {cap[kind]}" for kind in ("agent", "trigger") if cap[kind]), "")
    return f"daily_usd of {_amount('usd', cap['usd'])}{owner}"


def _amount(limit: str, figure: float) -> str:
    if limit != "usd":
        return f"{figure:,} {limit}"
    return f"${figure:,.2f}" if figure == round(figure, 2) else f"${math.ceil(figure * 10_000) / 10_000:,.4f}"
