"""A task's state is the fold of its events. The fold is pure, so resuming, recovering and replaying all see the same.

`task_state.py` lists the parts, each of which changes only its own fields. `fold.py` says what each event does to them.
"""

from treadle.core.state.fold import apply, fold, fold_on
from treadle.core.state.task_state import State

__all__ = ["State", "apply", "fold", "fold_on"]
