"""What the tests share: builders of inputs, the twin, and the contracts of the stores."""
