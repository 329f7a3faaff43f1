"""The networks, in torch. Serving runs their exports and never imports this package."""
