"""What every layer shares: nodes, kernels, routers, keys and expressions."""
