"""One trainer for each regime, in torch and on compiled kernels."""
