"""The forms of q, which scores each pixel under each segment: applying, training, storing."""
