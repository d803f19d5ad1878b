"""Train a sweep's runs on a Ray cluster."""
