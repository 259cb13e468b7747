"""The three stages of the engine, and the runners that drive them."""
