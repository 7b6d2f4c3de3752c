"""The factor model's sampler. Every array's first axis is a batch of independent chains."""
