"""Apple's MPS: its rules, its wordings and `torch.mps`, on the engine that CUDA uses too."""
