"""What runs inside the sandbox. It sees no other part of manyturn, and must start quickly."""
