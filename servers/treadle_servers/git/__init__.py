"""What the servers know of git: where its repositories are, what in them can run a program, and what it needs."""
