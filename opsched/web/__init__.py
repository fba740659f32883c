"""The page of `opsched serve`, from which a model is optimized in a browser."""
