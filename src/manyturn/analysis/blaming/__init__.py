"""Finding the reply that lost an episode, and the kind of failure, by playing it again."""
