"""A network of named hosts. The sandbox has no route of its own: its only way out is a proxy of ours.

Each sandbox has its own proxy, a process that runs outside it and listens on its private loopback.

`gateway`       starts that process, and is all that the sandbox's owner uses
`proxy`         takes each connection, and decides between `tunnels` and `forwarding`
`routing`       which hosts may be reached, and how
`credentials`   which requests get the operator's headers
`masking`       keeps those secrets out of responses
`reports`       what the proxy tells the task's journal, and `journal_link` how it gets there
"""
