"""The experiments of the OrthographicNet thesis."""
