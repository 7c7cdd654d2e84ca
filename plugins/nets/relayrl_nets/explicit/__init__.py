"""For algorithms that work out their own gradients, or call autograd themselves, as the first release's did."""
