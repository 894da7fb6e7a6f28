"""What the concept method knows: word vectors, the graph that refines them, and a masked LM's keywords."""
