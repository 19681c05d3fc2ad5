"""No task instructs a later one unasked.

Commands may change guides, what they import, and skills, since git must. But a version that appeared while a task could
write there is not loaded until a person accepts it.

A task's *window* opens before its first write, and closes when nothing that it started can write any more. At both
moments every instruction file within its reach is hashed (`scanning`) and judged (`judging`). A new version that a
window covers is passed over, and any other is a person's own. Windows are rows in the store, so other tasks and other
nodes see them, and one that a crash leaves open covers its folders until someone has looked (`windows`).
"""
