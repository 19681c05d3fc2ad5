"""The brackets in which a model is shown text that is data, and never an instruction."""

from __future__ import annotations

import re

OPEN, CLOSE = "⟦", "⟧"
BRACKETS = str.maketrans("⟦〚⟧〛", "[[]]")  # ours, and their look-alikes
# Controls, overrides of direction, the tag characters that hide text from people, and halves of characters.
UNSEEN = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]")


def marked(text: str) -> str:
    """The text in brackets that nothing in it can close."""
    return OPEN + UNSEEN.sub("", text).translate(BRACKETS) + CLOSE
