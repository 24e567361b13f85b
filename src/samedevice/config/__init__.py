"""What users choose: options, the settings in pyproject.toml, ignore comments and the baseline."""
