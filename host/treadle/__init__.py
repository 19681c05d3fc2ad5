"""Treadle runs LLM agents unattended."""
