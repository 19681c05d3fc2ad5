"""The tutorial's project. It has a bug on purpose."""


def add(a, b):
    return a - b
