"""What every sampler shares: fast variates, the chain driver and diagnostics."""
