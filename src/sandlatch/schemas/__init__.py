"""The shapes that every other package exchanges. Nothing here imports from the rest of sandlatch."""
