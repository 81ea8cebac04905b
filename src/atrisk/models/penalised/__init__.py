"""Ridge, lasso and elastic net regression, and penalised smooth terms."""
