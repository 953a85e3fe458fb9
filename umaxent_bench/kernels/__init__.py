"""What the subjects' compiled code shares: the decorators, SIMD, sparse algebra and the optimiser."""
