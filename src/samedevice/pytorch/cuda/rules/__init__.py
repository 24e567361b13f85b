"""Which placements and dtypes each CUDA operator accepts, and what it says otherwise."""
