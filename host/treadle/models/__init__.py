"""The providers, behind `treadle.core.model.Model`."""
