items:
  - Does the assistant greet the user?
  - Does it answer the question?
