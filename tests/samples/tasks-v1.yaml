- id: pieces
  prompt: I have 2 cats and 1 dog. How many pets have I?
  shards: ["How many pets have I?", I have 2 cats., I have 1 dog.]
  answer: "3"
  scorer: number
  system: Be brief.
  choices: ["3", "4"]
  decoys:
    - {text: I have 3 cats., answer: "4", replaces: 2, undo: "Sorry, I have 2 cats."}
  cluster: pets
  meta: {level: easy}
- id: script
  turns:
    - user: I am allergic to peanuts.
      assistant: Noted.
    - user: What must I avoid?
      answer: peanuts
      scorer: contains
      choices: [peanuts, milk]
      metric: recall
      meta: {topic: food}
