"""What the tests share: a strict model API on loopback, stub servers and a small world to run tasks in."""
