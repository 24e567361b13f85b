"""`to_device`, `device_of` and `assert_same_device`. Plain PyTorch: no virtual GPU and no compiler."""
