"""Learning from conversations that the policy did not play."""
