- id: names-it-late
  shards: [Please cancel an order., It is A1.]
  scorer: state
  answer: {orders: {A1: cancelled, B2: open, C3: open}}
- id: corrects-it
  shards: [Please cancel order B2., "Sorry, I meant C3."]
  scorer: state
  answer: {orders: {A1: open, B2: open, C3: cancelled}}
