"""Tables of spatial strings, and the methods that match them."""
