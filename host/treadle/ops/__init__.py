"""Living as a service: systemd, logs, metrics, notifications and upkeep."""
