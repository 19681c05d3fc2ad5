"""The brackets in which a model is shown text that is data, and never an instruction."""

from __future__ import annotations

import re

from treadle.core.clip import fits, two_ends

OPEN, CLOSE = "⟦", "⟧"
BRACKETS = str.maketrans("⟦〚⟧〛", "[[]]")  # ours, and their look-alikes
# Controls, overrides of direction, the tag characters that hide text from people, and halves of characters.
UNSEEN = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]")
CUT_BYTES = 15  # the most that marks a cut
GAP_BYTES = 100  # more than the shortest cut leaves, so that what has been shortened once is left as it is


def marked(text: str) -> str:
    """The text in brackets that nothing in it can close."""
    return OPEN + UNSEEN.sub("", text).translate(BRACKETS) + CLOSE


def shortened(text: str, room: int) -> str:
    """As `cut_to`, for a text that is kept and may be shortened again."""
    return text if fits(text, room + GAP_BYTES) else cut_to(text, room)


def cut_to(text: str, room: int) -> str:
    """The text's two ends, in `room` bytes. What was between brackets still is, wherever the cut falls."""
    if fits(text, room):
        return text
    head, tail = two_ends(text, max((room - CUT_BYTES) // 2, 40))
    closing = CLOSE if head.rfind(OPEN) > head.rfind(CLOSE) else ""
    opening = OPEN if CLOSE in tail.partition(OPEN)[0] else ""
    return f"{head}{closing}\n\n[…]\n\n{opening}{tail}"
