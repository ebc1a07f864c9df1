"""From rewards to advantages, and from those to new weights."""
