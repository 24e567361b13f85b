"""From TensorFlow's error to a finding. It works alike on virtual and real GPUs."""
