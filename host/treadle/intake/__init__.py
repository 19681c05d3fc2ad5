"""The ways in: the API, webhooks, schedules and file triggers."""
