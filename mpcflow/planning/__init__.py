"""Planning: compiling and predicting a flow, holding it to a budget, and advising on it."""
