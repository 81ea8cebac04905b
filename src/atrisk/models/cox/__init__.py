"""Cox regression, by partial likelihood."""
