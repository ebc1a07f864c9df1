"""The records, the three interfaces and the one loop that everything else is built on."""
