"""What a fit learns, as blocks of one vector, each with its prior."""
