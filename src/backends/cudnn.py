"""cuDNN's switches, which programs import in order to set them. None has an effect."""

enabled = benchmark = allow_tf32 = False
deterministic = True
